//! The row that counts the instructions of a `chatty` message on the real binary.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use matip_common::units::thousands;
use matip_lab::bench::RunConfig;
use matip_lab::bench::callgrind::{self, InstructionCount};
use matip_lab::bench::site::SocketKind;
use matip_lab::bench::switch::{LocalSwitch, SwitchSettings};
use serde_json::{Value, json};

use crate::cases::{Case, MATIP, SubjectName};

pub const NAME: &str = "instructions";
/// Valgrind translates code as it first runs, which takes much of this time.
const WARM_UP: Duration = Duration::from_secs(2);
const DURATION: Duration = Duration::from_secs(5);

/// The worker's profile is copied to `keep`.
pub fn measure(base: &RunConfig, keep: Option<&Path>) -> Result<InstructionCount> {
    let settings = SwitchSettings { backend: SocketKind::Xdp, batap: false, sync: false };
    let config = RunConfig { warm_up: WARM_UP, duration: DURATION, ..Case::Chatty.config(base) };
    let count =
        callgrind::count(&LocalSwitch { program: MATIP.into(), settings }, &config, keep).context(NAME)?;
    let [each, messages] = [count.per_message(), count.messages as f64].map(thousands);
    eprintln!("{NAME}: {each} a message, over {messages} messages");
    Ok(count)
}

pub fn json(count: &InstructionCount) -> Value {
    json!({
        "case": NAME,
        "workload": NAME,
        "subject": SubjectName::Xdp.to_string(),
        "instructions": count.instructions,
        "messages": count.messages,
        "instructions_per_message": count.per_message(),
    })
}
