//! What a message costs the engines alone, from MATIP bytes in to MATIP bytes out.

#[path = "rig/engines.rs"]
mod engines;
#[path = "rig/measure.rs"]
mod measure;
mod rig;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> anyhow::Result<()> {
    measure::main::<engines::Engines>()
}
