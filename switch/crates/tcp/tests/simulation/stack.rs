//! What an application needs of a TCP. Connections are known by their index in the scenario.

use std::io::ErrorKind;
use std::time::Duration;

use matip_tcp::ReadStatus;

use super::check::Occurrence;

/// The client's port of the first connection. The others follow it.
pub const FIRST_PORT: u16 = 40_000;

#[derive(Clone, Copy, Debug)]
pub enum Event {
    Opened,
    Readable,
    Progress,
}

/// Frames for a host, each with its connection.
pub type Frames = Vec<(usize, Vec<u8>)>;
/// Offers a connection's application bytes straight from a frame.
pub type Reader<'a> = &'a mut dyn FnMut(usize, &[u8]) -> bool;

pub trait Stack {
    /// Begins a turn, in which `room` frames can be sent.
    fn receive(&mut self, now: Duration, frames: Frames, room: usize, reader: Reader) -> Vec<(usize, Event)>;
    /// Ends the turn.
    fn transmit(&mut self) -> Vec<Vec<u8>>;
    /// When the stack wants its next turn.
    fn due(&mut self) -> Option<Duration>;

    fn dial(&mut self, connection: usize);
    fn read(&mut self, connection: usize, sink: &mut dyn FnMut(&[u8])) -> ReadStatus;
    fn write(&mut self, connection: usize, bytes: &[u8]) -> Result<usize, ErrorKind>;
    fn acknowledged(&self, connection: usize) -> usize;
    fn close(&mut self, connection: usize, reset: bool);

    /// Whether the connection is stuck in a way that is known of this stack, and that no peer could be blamed for.
    fn has_known_stall(&mut self, _connection: usize) -> bool {
        false
    }

    /// Checks the memory in use. `is_idle` says that no byte waits to be acknowledged or read.
    fn check_memory(&mut self, _is_idle: bool) {}

    /// Checks that nothing is left long after the last close. Returns what the stack has seen happen.
    fn finish(&mut self) -> Vec<Occurrence> {
        Vec::new()
    }
}
