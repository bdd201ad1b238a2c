//! The number by which the engine and the log know a worker.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct WorkerId(pub u8);

impl WorkerId {
    pub fn index(self) -> usize {
        self.0.into()
    }

    pub fn bit(self) -> u64 {
        1 << self.0
    }
}
