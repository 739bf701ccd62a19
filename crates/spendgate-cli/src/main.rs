// Reading JSON makes many small allocations, on which the system's allocator spends a sixth of the proxy's time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    spendgate_cli::main()
}
