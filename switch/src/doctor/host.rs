//! Judges the facts of a host and of its data directory.

use rustix::thread::CapabilitySet;

use super::facts::{Disk, Host};
use super::{Finding, Level};
use crate::config::Journal;
use crate::net::xdp::rings;
use crate::text::shell_word;

/// File systems on which a sync does not mean what the journal needs, by their numbers in linux/magic.h.
const UNSAFE_FILE_SYSTEMS: [(u32, &str); 4] = [
    (0x0102_1994, "tmpfs, which a reboot empties"),
    (0x8584_58F6, "ramfs, which a reboot empties"),
    (0x794C_7630, "an overlay, which usually goes with its container"),
    (0x6969, "NFS, where each commit waits for the network"),
];

/// What one queue locks with the default settings and the usual MTU.
pub fn default_locked_bytes() -> u64 {
    rings::Options::default().locked_bytes(2048)
}

/// What the xdp backend needs of the host. A lack of it has the level `lack`.
pub fn judge(host: &Host, lack: Level, locked_bytes: u64) -> [Finding; 3] {
    [privileges(host, lack), kernel(host, lack), locked_memory(host, lack, locked_bytes)]
}

fn privileges(host: &Host, lack: Level) -> Finding {
    let needed = [
        ("CAP_BPF", CapabilitySet::BPF | CapabilitySet::SYS_ADMIN),
        ("CAP_PERFMON", CapabilitySet::PERFMON | CapabilitySet::SYS_ADMIN),
        ("CAP_NET_ADMIN", CapabilitySet::NET_ADMIN),
        ("CAP_NET_RAW", CapabilitySet::NET_RAW),
    ];
    let missing: Vec<_> =
        needed.iter().filter(|(_, any)| !host.capabilities.intersects(*any)).map(|(name, _)| *name).collect();
    if missing.is_empty() {
        return Level::Ok.of("privileges", "enough for the xdp backend");
    }
    lack.of("privileges", format!("the xdp backend needs {}, outside any user namespace", missing.join(", ")))
        .mend(format!(
            "setcap cap_bpf,cap_perfmon,cap_net_admin,cap_net_raw,cap_ipc_lock+ep {}",
            shell_word(&host.program)
        ))
}

fn kernel(host: &Host, lack: Level) -> Finding {
    let release = &host.release;
    if host.version() < (5, 11) {
        // A vendor's kernel may have the calls under an older number.
        Level::Warning
            .of("kernel", format!("Linux {release}; the xdp backend needs 5.11, or its features backported"))
    } else if !host.has_xdp_sockets {
        lack.of("kernel", format!("Linux {release} lacks CONFIG_XDP_SOCKETS, or a sandbox forbids AF_XDP"))
    } else {
        Level::Ok.of("kernel", format!("Linux {release}, with AF_XDP"))
    }
}

fn locked_memory(host: &Host, lack: Level, bytes: u64) -> Finding {
    let needs = format!("the rings lock {} KiB", bytes >> 10);
    match host.lockable_bytes.filter(|_| !host.capabilities.contains(CapabilitySet::IPC_LOCK)) {
        Some(limit) if limit < bytes => lack
            .of(
                "locked memory",
                format!("{needs}, and the limit is {} KiB (LimitMEMLOCK under systemd)", limit >> 10),
            )
            .mend(format!("ulimit -l {}", bytes >> 10)),
        _ => Level::Ok.of("locked memory", format!("{needs}, which is allowed")),
    }
}

pub fn judge_disk(disk: &Disk, journal: &Journal) -> Finding {
    const CHECK: &str = "data directory";
    let (directory, free) = (disk.directory.display().to_string(), disk.free_bytes >> 20);
    if !disk.is_writable {
        Level::Failure.of(CHECK, format!("this user cannot write to {directory}")).mend(format!(
            "install -d -o {} {}",
            rustix::process::getuid().as_raw(),
            shell_word(&directory)
        ))
    } else if disk.free_bytes < journal.segment_size {
        Level::Failure.of(CHECK, format!("{directory} has {free} MiB free, less than a segment; make room"))
    } else if let Some((_, kind)) = UNSAFE_FILE_SYSTEMS.iter().find(|(magic, _)| *magic == disk.kind) {
        Level::Warning.of(CHECK, format!("{directory} is on {kind}; put `data_dir` on a local disk"))
    } else if disk.free_bytes < journal.retain_size {
        Level::Warning.of(CHECK, format!("{directory} has {free} MiB free, less than `retain_size`"))
    } else {
        Level::Ok.of(CHECK, format!("{directory} has {free} MiB free"))
    }
}
