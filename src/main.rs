use std::process::ExitCode;

/// An admission is mostly small allocations, which glibc's allocator makes twice as dear.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    podtailor::run()
}
