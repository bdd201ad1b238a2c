//! A line on the terminal that says how a trial is going. Anywhere else it stays silent.

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use matip_common::time::Time;
use matip_common::units::thousands;
use tracing::Level;

const REFRESH: Duration = Duration::from_millis(250);
const CLEAR_LINE: &str = "\r\x1B[K";

#[derive(Default)]
pub struct Progress {
    /// When the line was last shown, and the deliveries by then.
    shown: Option<(Time, u64)>,
}

impl Progress {
    pub fn show(&mut self, stage: &str, now: Time, delivered: u64) {
        let (then, before) = self.shown.unwrap_or_default();
        if now - then >= REFRESH && io::stderr().is_terminal() && tracing::enabled!(Level::INFO) {
            self.shown = Some((now, delivered));
            let rate = thousands((delivered - before) as f64 / (now - then).as_secs_f64());
            let _ =
                write!(io::stderr(), "{CLEAR_LINE}{stage}: {} s, {rate} a second", (now - Time(0)).as_secs());
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.shown.is_some() {
            let _ = write!(io::stderr(), "{CLEAR_LINE}");
        }
    }
}
