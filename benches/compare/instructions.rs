//! The rows that count the instructions of a message on the real binary, on the `xdp` backend.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use matip_common::units::thousands;
use matip_lab::bed::NapiMode;
use matip_lab::bench::RunConfig;
use matip_lab::bench::callgrind::{self, InstructionCount};
use matip_lab::bench::site::SocketKind;
use matip_lab::report::markdown;
use serde_json::{Value, json};

use crate::cases::{self, Case, SubjectName};

/// The name that selects all rows.
pub const NAME: &str = "instructions";
/// Valgrind translates code as it first runs, which takes much of this time.
const WARM_UP: Duration = Duration::from_secs(2);
const DURATION: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq)]
pub enum CountedCase {
    Chatty,
    Tls,
    Stored,
    Hub,
}

pub struct CountedRow {
    pub case: CountedCase,
    pub count: InstructionCount,
}

impl CountedCase {
    pub const ALL: [CountedCase; 4] = [Self::Chatty, Self::Tls, Self::Stored, Self::Hub];

    /// The name that selects this row alone.
    pub fn name(self) -> &'static str {
        match self {
            Self::Chatty => "instructions-chatty",
            Self::Tls => "instructions-tls",
            Self::Stored => "instructions-stored",
            Self::Hub => "instructions-hub",
        }
    }

    fn traffic(self) -> Case {
        match self {
            Self::Chatty | Self::Tls => Case::Chatty,
            Self::Stored => Case::Stored,
            Self::Hub => Case::Hub,
        }
    }

    pub fn subject(self) -> SubjectName {
        if self.traffic() == Case::Chatty { SubjectName::Xdp } else { SubjectName::XdpSync }
    }

    /// The `chatty` worker's profile is copied to `keep`, and each other profile to `keep.ROW.THREAD`.
    pub fn measure(self, base: &RunConfig, keep: Option<&Path>) -> Result<CountedRow> {
        let (tls, stored) = (self == Self::Tls, self.subject() == SubjectName::XdpSync);
        let napi = Some(NapiMode::default());
        let config =
            RunConfig { warm_up: WARM_UP, duration: DURATION, tls, napi, ..self.traffic().config(base) };
        let path = |thread: &str| -> Option<PathBuf> {
            let row = &self.name()[NAME.len() + 1..];
            let is_first = self == Self::Chatty && thread == callgrind::WORKER;
            keep.map(|keep| {
                if is_first { keep.into() } else { keep.with_added_extension(format!("{row}.{thread}")) }
            })
        };
        let switch = cases::switch(SocketKind::Xdp, stored, stored);
        let count = callgrind::count(&switch, &config, path).context(self.name())?;
        let [each, messages] = [count.worker(), count.messages as f64].map(thousands);
        eprintln!("{}: {each} a message on the worker, over {messages} messages", self.name());
        Ok(CountedRow { case: self, count })
    }
}

impl CountedRow {
    pub fn json(&self) -> Value {
        let CountedRow { case, count } = self;
        json!({
            "case": if *case == CountedCase::Chatty { NAME } else { case.name() },
            "workload": NAME,
            "subject": case.subject().to_string(),
            "instructions": count.threads[callgrind::WORKER],
            "messages": count.messages,
            "deliveries_per_message": count.deliveries_per_message,
            "instructions_per_message": count.worker(),
            "journal_instructions_per_message": count.journal(),
            "idle_turns": count.idle_turns,
            "threads": count.threads,
        })
    }
}

pub fn table(rows: &[CountedRow]) -> String {
    let row = |CountedRow { case, count }: &CountedRow| {
        [
            format!("{}{}", case.traffic(), if *case == CountedCase::Tls { ", TLS" } else { "" }),
            thousands(count.worker()),
            thousands(count.journal()),
            thousands(count.others()),
            format!("{:.2}", count.deliveries_per_message),
            format!("{:.1}", 1e3 * count.idle_turns as f64 / count.messages as f64),
        ]
    };
    let head = [
        "Workload",
        "Worker",
        "Journal",
        "Other threads",
        "Deliveries a message",
        "Idle turns in 1,000 messages",
    ];
    markdown::table(head, 1, rows.iter().map(row))
}
