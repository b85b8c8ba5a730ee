use std::process::ExitCode;

/// Parsing a request is mostly small allocations, and takes twice as long with glibc's allocator.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    podtailor::run()
}
