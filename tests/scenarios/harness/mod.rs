//! What the scenarios share: a [`Site`] to run a switch on, the running [`Hub`], and a [`Peer`] to talk to it.

mod bytes;
mod faults;
mod http;
mod hub;
mod peer;
mod programs;
mod site;

use std::time::{Duration, Instant};

pub use self::bytes::*;
pub use self::http::HttpResponse;
pub use self::hub::Hub;
pub use self::peer::{Peer, PeerPort, exchange, read_packet};
pub use self::programs::{UniqueLoopback, has_program, output};
pub use self::site::{AA, BA, Backend, CX, DL, Partner, Site, dialled, interface_table, plain_pair};

/// The binary under test.
pub const MATIP: &str = env!("CARGO_BIN_EXE_matip-under-test");

/// How long any wait may take before a scenario fails. A passing scenario never waits this long.
pub const TIMEOUT: Duration = Duration::from_secs(20);

/// Makes two tests of each `fn(Site)`, one for each backend.
macro_rules! on_both_backends {
    ($($scenario:ident),* $(,)?) => {$(
        mod $scenario {
            use crate::harness::{Backend, Site};

            #[test]
            fn kernel() {
                super::$scenario(Site::loopback());
            }

            #[test]
            fn xdp() {
                if let Some(site) = Site::on_bed(Backend::Xdp, Default::default()) {
                    super::$scenario(site);
                }
            }
        }
    )*};
}

/// Makes two tests of each `fn(Site)`, one for each backend, both on a test bed with the given options.
macro_rules! on_the_bed {
    ($($scenario:ident: $options:expr,)*) => {$(
        mod $scenario {
            use super::*;

            #[test]
            fn kernel() {
                Site::on_bed(Backend::Kernel, $options).map($scenario);
            }

            #[test]
            fn xdp() {
                Site::on_bed(Backend::Xdp, $options).map($scenario);
            }
        }
    )*};
}

#[track_caller]
pub fn wait_until(what: &str, condition: impl FnMut() -> bool) {
    wait_within(TIMEOUT, what, condition);
}

#[track_caller]
pub fn wait_within(timeout: Duration, what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + timeout;
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}
