//! The bytes that applications send. Each depends on its offset, so a byte that is lost, repeated or moved shows.

use std::sync::LazyLock;

/// A prime, so that no error of a power of two maps the stream onto itself.
const PERIOD: usize = 1_000_003;
/// The longest slice that [`Stream::bytes`] returns.
pub const LONGEST: usize = 1 << 20;

static BYTES: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut period = vec![0; PERIOD];
    fastrand::Rng::with_seed(1).fill(&mut period);
    period.repeat(3)
});

/// An endless stream. Streams with different numbers have different bytes.
#[derive(Clone, Copy)]
pub struct Stream(pub usize);

impl Stream {
    pub fn bytes(self, offset: usize, length: usize) -> &'static [u8] {
        assert!(length <= LONGEST);
        &BYTES[(self.0 * 77_773 + offset) % PERIOD..][..length]
    }

    pub fn has(self, offset: usize, bytes: &[u8]) -> bool {
        let mut parts = bytes.chunks(LONGEST).zip((offset..).step_by(LONGEST));
        parts.all(|(part, offset)| part == self.bytes(offset, part.len()))
    }
}
