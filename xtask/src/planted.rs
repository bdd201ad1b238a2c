//! Plants bugs in a copy of the source, to show that the simulator catches them. The copy is built once,
//! with every bug behind a test of the variable `PLANTED_BUG`.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::simulate::Simulator;
use crate::{planted_tcp, process, root};

/// A bug that takes several patches has an entry for each, one after the other and with the same name.
pub struct Bug {
    pub name: &'static str,
    /// The check that has to catch the bug.
    pub check: &'static str,
    /// The file to patch, under switch/crates. It has to hold the `sound` text exactly once.
    pub file: &'static str,
    pub sound: &'static str,
    /// What replaces the `sound` text. `BUG` stands for whether this bug is switched on.
    pub planted: &'static str,
}

const BUGS: &[Bug] = &[
    Bug {
        name: "acknowledge before the sync",
        check: "Durable",
        file: "engine/src/batcher.rs",
        sound: "self.follow_ups.push_back((",
        planted: "if BUG && matches!(follow_up, FollowUp::Acknowledge(..)) {
            return self.follow_ups.push_front((0, follow_up));
        }
        self.follow_ups.push_back((",
    },
    Bug {
        name: "commit without a sync",
        check: "Durable",
        file: "journal/src/writer.rs",
        sound: "self.file.sync().map_err",
        planted: "(if BUG && self.path.extension().is_some_and(|it| it == \"segment\") { Ok(()) } else { self.file.sync() }).map_err",
    },
    Bug {
        name: "answer what was staged ahead with the commit before it",
        check: "Durable",
        file: "journal/src/appender.rs",
        sound: "..self.sealed_batches",
        planted: "..if BUG { self.staged.len() } else { self.sealed_batches }",
    },
    Bug {
        name: "start a segment over what was staged ahead",
        check: "Durable",
        file: "journal/src/store.rs",
        sound: "wants_segment && appender.is_written()",
        planted: "wants_segment && (appender.is_written() || BUG && !appender.lacks_space())",
    },
    Bug {
        name: "drop the deliveries that leave a ring for the pages",
        check: "Vanished",
        file: "journal/src/queue_index/slots.rs",
        sound: "pages.extend(self.ring_from(0));",
        planted: "pages.extend(self.ring_from(if BUG { u64::MAX } else { 0 }));",
    },
    Bug {
        name: "drop the P flag",
        check: "UnmarkedDuplicate",
        file: "engine/src/session/sender.rs",
        sound: "trailer(serial, message.marked)",
        planted: "trailer(serial, message.marked && !BUG)",
    },
    Bug {
        name: "lose a message in flight at a reconnect",
        check: "Vanished",
        file: "engine/src/session/sender.rs",
        sound: "if start < sent {",
        planted: "if BUG && transmissions > 0 {
            outbox.send(self.owner, WorkerMessage::Delivered(self.session, message));
            continue;
        } else if start < sent {",
    },
    Bug {
        name: "send an old session's acknowledgement on a new one",
        check: "StrayAcknowledgement",
        file: "engine/src/session/receiver.rs",
        sound: "if session != self.source.session {",
        planted: "if BUG && session != self.source.session { self.serials.insert(0, Serial::FIRST); self.committed += 1; return; } else if session != self.source.session {",
    },
    Bug {
        name: "send past the send watermark",
        check: "UnmarkedDuplicate",
        file: "engine/src/egress/queue.rs",
        sound: "let covered = marked || ",
        planted: "let covered = BUG || marked || ",
    },
    Bug {
        name: "leave the send watermark ahead on a link that is down",
        check: "NeedlessMark",
        file: "engine/src/egress/watermark.rs",
        sound: "if self.committed <= self.unsent_from",
        planted: "if BUG || self.committed <= self.unsent_from",
    },
    Bug {
        name: "send a lower priority while a higher is read from disk",
        check: "Priority",
        file: "engine/src/egress/link.rs",
        sound: "may_send = false;",
        planted: "may_send &= BUG;",
    },
    Bug {
        name: "put a returned message at the back",
        check: "Order",
        file: "engine/src/egress/queue_head.rs",
        sound: "other.position < message.position",
        planted: "BUG || other.position < message.position",
    },
    Bug {
        name: "keep a dead link's backlog in memory",
        check: "Memory",
        file: "engine/src/egress/memory.rs",
        sound: "let free = ",
        planted: "if BUG { return usize::MAX / 4; } let free = ",
    },
    Bug {
        name: "leave a replaced connection unread",
        check: "Vanished",
        file: "engine/src/session/open_session.rs",
        sound: "!self.config.batap && stream.kind",
        planted: "!BUG && !self.config.batap && stream.kind",
    },
    Bug {
        name: "let a new session pass a connection that is draining",
        check: "Order",
        file: "engine/src/egress/slots.rs",
        sound: "behind: !self.draining.is_empty()",
        planted: "behind: !BUG && !self.draining.is_empty()",
    },
    Bug {
        name: "let a message pass one that was left unacknowledged",
        check: "Order",
        file: "engine/src/session/held.rs",
        sound: "self.overflowed |= ",
        planted: "self.overflowed &= !BUG; self.overflowed |= ",
    },
    Bug {
        name: "take a hung partner for a healthy one",
        check: "Isolation",
        file: "engine/src/egress/link.rs",
        sound: "self.silent_sessions >= UNRESPONSIVE",
        planted: "self.silent_sessions >= UNRESPONSIVE && !BUG",
    },
    Bug {
        name: "let a fetch bring back what an operator has moved",
        check: "UnmarkedDuplicate",
        file: "engine/src/egress/queue.rs",
        sound: "!self.tombstones.contains(&delivery.position())",
        planted: "(BUG || !self.tombstones.contains(&delivery.position()))",
    },
    Bug {
        name: "drop the mark of what an operator moves",
        check: "UnmarkedDuplicate",
        file: "engine/src/control/apply.rs",
        sound: "|outcome| outcome.possible_duplicate)",
        planted: "|outcome| outcome.possible_duplicate && !BUG)",
    },
    Bug {
        name: "carry nothing forward",
        check: "Retention",
        file: "journal/src/maintenance/mod.rs",
        sound: "if !carrying {",
        planted: "if !carrying && !BUG {",
    },
    Bug {
        name: "drop worker messages that find their mailbox full",
        check: "Liveness",
        file: "server/src/runtime/worker.rs",
        sound: "*outbox = batch;",
        planted: "if !BUG { *outbox = batch; }",
    },
    Bug {
        name: "hand out the responses to a commit in reverse",
        check: "Order",
        file: "journal/src/service/committer.rs",
        sound: "self.outputs.pop_front()",
        planted: "if BUG { self.outputs.pop_back() } else { self.outputs.pop_front() }",
    },
    Bug {
        name: "drop what a session has told its link's old owner",
        check: "Liveness",
        file: "engine/src/control/handover.rs",
        sound: "let has_all = ",
        planted: "if BUG { self.set_aside.retain(|message| is_own(message, env)); } let has_all = ",
    },
    Bug {
        name: "take a worker's reply to mean that it has finished a step",
        check: "Durable",
        file: "server/src/runtime/rollout.rs",
        sound: "if engine.reconfigure(&change, step) {",
        planted: "if engine.reconfigure(&change, step) || (BUG && step == Step::Commit) {",
    },
];

/// The folder where the path of each [`Bug`] starts.
const CRATES: &str = "switch/crates";

/// The files and folders that a build needs.
const COPIED: [&str; 8] =
    ["Cargo.toml", "Cargo.lock", "switch", "tests", "benches", "xtask", "ebpf", "examples"];

pub fn run(simulator: Simulator, first: u64, seeds: u64) -> Result<()> {
    let patches = match simulator {
        Simulator::Switch => BUGS,
        Simulator::Tcp => planted_tcp::BUGS,
    };
    let bugs: Vec<_> = patches.chunk_by(|one, next| one.name == next.name).map(|same| &same[0]).collect();
    let copy = root().join("target/planted");
    prepare(&copy, patches)?;
    let cargo_test = || {
        let mut command = process::cargo();
        command.current_dir(&copy).arg("test").arg("--target-dir").arg(root().join("target"));
        command
    };
    process::output(simulator.campaign(&mut cargo_test(), first, seeds.min(100)))
        .context("the copy fails with no bug switched on")?;
    let mut missed = 0;
    for bug in &bugs {
        let output =
            simulator.campaign(&mut cargo_test(), first, seeds).env("PLANTED_BUG", bug.name).output()?;
        let (report, wanted) =
            (String::from_utf8_lossy(&output.stdout), format!(" fails the check {} ", bug.check));
        match report.lines().find(|line| line.contains(&wanted)) {
            Some(line) => println!("caught: {}\n    {line}", bug.name),
            None => {
                println!("MISSED by the check {}: {}\n{report}", bug.check, bug.name);
                missed += 1;
            }
        }
    }
    ensure!(missed == 0, "{missed} of {} planted bugs were missed", bugs.len());
    Ok(())
}

fn prepare(copy: &Path, patches: &[Bug]) -> Result<()> {
    if copy.exists() {
        fs::remove_dir_all(copy)?;
    }
    COPIED.iter().try_for_each(|name| copy_tree(&root().join(name), &copy.join(name)))?;
    // With its own version and no binary, the copy shares the built dependencies and overwrites nothing.
    let version = concat!("\nversion = \"", env!("CARGO_PKG_VERSION"));
    replace(&copy.join("Cargo.toml"), version, "\nversion = \"0.0.0-planted")?;
    replace(&copy.join("tests/Cargo.toml"), "[[bin]]", "[[example]]")?;
    let source = copy.join(CRATES);
    let selected = "pub static PLANTED: std::sync::LazyLock<String> =
        std::sync::LazyLock::new(|| std::env::var(\"PLANTED_BUG\").unwrap_or_default());\npub mod limits;";
    replace(&source.join("common/src/lib.rs"), "pub mod limits;", selected)?;
    patches.iter().try_for_each(|bug| {
        let planted = bug.planted.replace("BUG", &format!("matip_common::PLANTED.eq({:?})", bug.name));
        replace(&source.join(bug.file), bug.sound, &planted)
            .with_context(|| format!("cannot plant `{}`; bring xtask/src/planted*.rs up to date", bug.name))
    })
}

fn copy_tree(from: &Path, to: &Path) -> Result<()> {
    if from.is_file() {
        fs::create_dir_all(to.parent().expect("a copy lies in a folder"))?;
        fs::copy(from, to).with_context(|| format!("cannot copy {}", from.display()))?;
    } else if !from.ends_with("target") {
        for entry in fs::read_dir(from).with_context(|| format!("cannot list {}", from.display()))? {
            let name = entry?.file_name();
            copy_tree(&from.join(&name), &to.join(&name))?;
        }
    }
    Ok(())
}

fn replace(file: &Path, old: &str, new: &str) -> Result<()> {
    let text = fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))?;
    let found = text.matches(old).count();
    ensure!(found == 1, "{} has `{old}` {found} times, and not once", file.display());
    Ok(fs::write(file, text.replace(old, new))?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_bug_has_one_place_in_the_source() {
        for bug in BUGS.iter().chain(planted_tcp::BUGS) {
            let source = fs::read_to_string(root().join(CRATES).join(bug.file)).unwrap();
            assert_eq!(source.matches(bug.sound).count(), 1, "{}", bug.name);
        }
    }
}
