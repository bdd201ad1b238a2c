//! Judges the facts of a host and of its data directory.

use matip_common::text::shell_word;
use matip_config::Journal;
use matip_journal::sizes::KEPT_FREE_ONE_IN;
use matip_net::xdp::startup::Unavailable;
use rustix::thread::CapabilitySet;

use super::facts::{FileSystem, Host, Runner};
use super::{Finding, Level};

/// The file systems that are unsuitable for the journal, by their numbers in linux/magic.h.
const UNSAFE_FILE_SYSTEMS: [(u32, &str); 4] = [
    (0x0102_1994, "tmpfs, which a reboot empties"),
    (0x8584_58F6, "ramfs, which a reboot empties"),
    (0x794C_7630, "an overlay, which usually goes with its container"),
    (0x6969, "NFS, where each commit waits for the network"),
];

/// Checks what the xdp backend needs of the host. Anything that is missing is reported at the level `lack`.
pub fn judge(host: &Host, lack: Level, locked_bytes: u64) -> [Finding; 3] {
    [privileges(host, lack), kernel(host, lack), locked_memory(host, lack, locked_bytes)]
}

fn missing_capabilities(host: &Host) -> Vec<&'static str> {
    let needed = [
        ("CAP_BPF", CapabilitySet::BPF | CapabilitySet::SYS_ADMIN),
        ("CAP_PERFMON", CapabilitySet::PERFMON | CapabilitySet::SYS_ADMIN),
        ("CAP_NET_ADMIN", CapabilitySet::NET_ADMIN),
        ("CAP_NET_RAW", CapabilitySet::NET_RAW),
    ];
    needed.iter().filter(|(_, any)| !host.capabilities.intersects(*any)).map(|(name, _)| *name).collect()
}

fn privileges(host: &Host, lack: Level) -> Finding {
    let missing = missing_capabilities(host);
    if missing.is_empty() {
        return Level::Ok.of("privileges", "enough for the xdp backend");
    }
    let missing = missing.join(", ");
    match host.runner {
        Runner::ThisUser => lack.of(
            "privileges",
            format!("the xdp backend needs {missing}, outside any user namespace; run it as root, or under its systemd unit"),
        ),
        Runner::Systemd => Level::Ok.of("privileges", "the systemd unit grants them"),
        Runner::Running => Level::Ok.of("privileges", "the switch is running with its own"),
    }
}

/// If the verifier refuses the program, that is always a failure, whatever `lack` is.
fn kernel(host: &Host, lack: Level) -> Finding {
    let release = &host.release;
    let Err(error) = &host.program else {
        return Level::Ok.of("kernel", format!("Linux {release} has AF_XDP, and loads the XDP program"));
    };
    match error.downcast_ref() {
        // A sandbox or a locked-down kernel can forbid loading even to a process that has the capabilities.
        Some(Unavailable::Privileges(_)) if missing_capabilities(host).is_empty() => {
            lack.of("kernel", error.to_string())
        }
        Some(Unavailable::Privileges(_)) => Level::Unknown
            .of("kernel", format!("Linux {release}; only root can try whether it loads the XDP program")),
        Some(Unavailable::Kernel(cause)) => lack.of("kernel", cause),
        None => Level::Failure.of("kernel", format!("{error:#}")),
    }
}

/// Warns if the verifier refuses the program, for a configuration that does not use the xdp backend.
pub fn refused_program(host: &Host) -> Option<Finding> {
    let error = host.program.as_ref().err().filter(|error| !error.is::<Unavailable>())?;
    Some(Level::Warning.of("kernel", format!("{error:#}")))
}

fn locked_memory(host: &Host, lack: Level, bytes: u64) -> Finding {
    let needs = format!("the rings lock {} KiB", bytes >> 10);
    let Some(limit) = host.memory_limit().filter(|&limit| limit < bytes) else {
        return Level::Ok.of("locked memory", format!("{needs}, which is allowed"));
    };
    let message = format!("{needs}, and the limit is {} KiB (LimitMEMLOCK under systemd)", limit >> 10);
    lack.of("locked memory", message).fixed_by(format!("ulimit -l {}", bytes >> 10))
}

pub fn judge_disk(disk: &FileSystem, journal: &Journal, runner: Runner) -> Finding {
    const CHECK: &str = "data directory";
    let (directory, free) = (disk.directory.display().to_string(), disk.space.free >> 20);
    if !disk.is_writable && runner == Runner::ThisUser {
        let user = rustix::process::getuid().as_raw();
        let fix = format!("install -d -o {user} {}", shell_word(&directory));
        Level::Failure.of(CHECK, format!("this user cannot write to {directory}")).fixed_by(fix)
    } else if disk.space.free < journal.segment_size {
        Level::Failure.of(CHECK, format!("{directory} has {free} MiB free, less than a segment; make room"))
    } else if let Some((_, kind)) = UNSAFE_FILE_SYSTEMS.iter().find(|(magic, _)| *magic == disk.kind) {
        Level::Warning.of(CHECK, format!("{directory} is on {kind}; put `data_dir` on a local disk"))
    } else if journal.size_limit().is_some_and(|bytes| disk.space.free < bytes) {
        Level::Warning.of(CHECK, format!("{directory} has {free} MiB free, less than `retain_size`"))
    } else if journal.size_limit().is_none() && disk.space.free < disk.space.size / KEPT_FREE_ONE_IN {
        let short = "less than a fifth of its file system, so the archive may not last for `retain_for`";
        Level::Warning.of(CHECK, format!("{directory} has {free} MiB free, {short}"))
    } else {
        Level::Ok.of(CHECK, format!("{directory} has {free} MiB free"))
    }
}
