//! Tests the `xdp` backend's TCP against hand-made segments, on a queue in memory and with a virtual clock.
//!
//! Where the stack works around smoltcp, the same exchange is also played to bare smoltcp, to show the fault.
//! When a new smoltcp fails that half of a test, the workaround can go.

mod blind;
mod faults;
mod handshakes;
mod loss;
mod paths;
mod segment;
mod subject;
mod talk;
