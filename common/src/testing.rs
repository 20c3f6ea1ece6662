//! What property tests share.

use proptest::test_runner::{Config, RngSeed};

/// The same cases every time. `MILLRACE_SEED` gives others, and `MILLRACE_CASES` multiplies their number.
pub fn seeded(cases: u32) -> Config {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u32>().expect("a number"));
    Config {
        cases: cases * number("MILLRACE_CASES").unwrap_or(1),
        rng_seed: RngSeed::Fixed(number("MILLRACE_SEED").unwrap_or(1).into()),
        failure_persistence: None,
        max_shrink_time: 20_000,
        ..Config::default()
    }
}
