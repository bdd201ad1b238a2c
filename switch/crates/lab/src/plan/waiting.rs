//! How long a message waits for a slot in a window, when messages arrive at random.
//!
//! Each slot is a server in the sense of queueing theory, which a message holds until it is acknowledged. That time
//! hardly varies, so the wait is taken as half of Erlang C's. Cobham's formula divides it among the priorities.

/// The probability that all `slots` are taken, at a `load` below 1.
fn erlang_c(slots: f64, load: f64) -> f64 {
    // The sum is the inverse of Erlang B. Its terms may rise at first and then fall, so a tiny term ends it.
    let (mut sum, mut term, mut left) = (1.0, 1.0, slots.round());
    while left > 0.0 && sum < 1e15 && term > sum * 1e-15 {
        term *= left / (slots * load);
        (sum, left) = (sum + term, left - 1.0);
    }
    if sum < 1e15 { 1.0 / (load + sum * (1.0 - load)) } else { 0.0 }
}

/// The mean wait of each priority in seconds. None if it and the higher priorities exceed the link's capacity.
pub fn by_priority(slots: f64, held_seconds: f64, load: f64, shares: [f64; 4]) -> [Option<f64>; 4] {
    let all_taken = if load < 1.0 { erlang_c(slots, load) } else { 1.0 };
    let until_one_is_free = held_seconds / slots / 2.0;
    let mut above = 0.0;
    shares.map(|share| {
        let (before, with) = (above, above + share * load);
        above = with;
        super::exceeds(1.0, with).then(|| all_taken * until_one_is_free / ((1.0 - before) * (1.0 - with)))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_the_tables_and_with_pollaczek_and_khinchine() {
        assert!((erlang_c(2.0, 0.5) - 1.0 / 3.0).abs() < 1e-12);
        assert!((erlang_c(10.0, 0.8) - 0.4092).abs() < 1e-4);
        assert_eq!(erlang_c(4e6, 0.0), 0.0);
        // One server, held for a second: ρ / (2 (1 − ρ)).
        assert_eq!(by_priority(1.0, 1.0, 0.5, [0.0, 0.0, 1.0, 0.0])[2], Some(0.5));
        assert_eq!(by_priority(1.0, 1.0, 2.0, [0.25, 0.0, 0.75, 0.0]), [Some(1.0), Some(2.0), None, None]);
    }
}
