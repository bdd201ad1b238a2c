//! What the scenarios share: a [`Site`] to run a switch on, the running [`Hub`], and a [`Peer`] to talk to it.

mod bytes;
mod http;
mod hub;
mod mishaps;
mod peer;
mod programs;
mod site;

use std::time::{Duration, Instant};

pub use self::bytes::*;
pub use self::http::HttpResponse;
pub use self::hub::Hub;
pub use self::peer::{Peer, PeerPort, read_packet};
pub use self::programs::{UniqueLoopback, has_program, output};
pub use self::site::{AA, BA, Backend, CX, DL, Partner, Site};

/// How long anything may take before a scenario fails. No passing scenario waits for it.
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

#[track_caller]
pub fn wait_until(what: &str, holds: impl FnMut() -> bool) {
    wait_within(TIMEOUT, what, holds);
}

#[track_caller]
pub fn wait_within(patience: Duration, what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + patience;
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}
