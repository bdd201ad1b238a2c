//! Makes Ctrl-C stop the action in the switch, and not just the command that waits for it.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use anyhow::Result;
use matip_server::admin::api::actions::Stopping;
use matip_server::runtime::queue_admin::ActionResult;
use serde::Serialize;
use serde_json::json;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

use crate::print_note;
use crate::remote::ApiClient;

/// How often to check for a signal, and to retry the stop request.
const PAUSE: Duration = Duration::from_millis(20);

/// Posts an action and waits for its result. SIGINT or SIGTERM stops the action, and a second signal ends the wait.
/// SIGHUP means a lost terminal, and leaves the action running.
pub fn post(remote: &ApiClient, path: &str, body: &impl Serialize) -> Result<ActionResult> {
    let interrupted = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        flag::register_conditional_shutdown(signal, 1, interrupted.clone())?;
        flag::register(signal, interrupted.clone())?;
    }
    let handle = format!("{:032x}", fastrand::u128(..));
    let (_waiting, answered) = channel::<()>();
    let (stopper, stop) = (remote.clone(), format!("/actions/{handle}/stop"));
    std::thread::spawn(move || {
        // The stop request is retried, because it is refused if it arrives before the action's own request.
        while answered.recv_timeout(PAUSE) == Err(RecvTimeoutError::Timeout) {
            if interrupted.load(Relaxed) && stopper.post::<Stopping>(&stop, &json!({})).is_ok() {
                return print_note("Stopping; waiting for the count.");
            }
        }
    });
    remote.post(&format!("{path}?handle={handle}"), body)
}
