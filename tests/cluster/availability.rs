//! Staying up: through changes that are planned, and failures that are not.

mod connections;
mod election;
mod recovery;
mod steady_stream;
