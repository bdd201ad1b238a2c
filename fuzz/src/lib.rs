//! Makes a fuzz target of each check that the property tests run.

#[path = "../../tests/parsers/checks/mod.rs"]
pub mod checks;

use std::path::Path;

#[macro_export]
macro_rules! target {
    ($name:ident) => {
        libfuzzer_sys::fuzz_target!(
            init: $crate::write_seeds(stringify!($name), $crate::checks::$name::seeds()),
            |input: &[u8]| $crate::checks::$name::check(input)
        );
    };
}

/// Writes the seeds into the target's corpus, before libFuzzer reads that.
pub fn write_seeds(target: &str, seeds: Vec<Vec<u8>>) {
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(target);
    std::fs::create_dir_all(&corpus).expect("the corpus can be made");
    for (number, seed) in seeds.iter().enumerate() {
        std::fs::write(corpus.join(format!("seed-{number}")), seed).expect("a seed can be written");
    }
}
