//! What each thread of a running switch may still do, as the kernel reports it.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, chown};

use crate::harness::*;
use crate::privileged;

on_both_backends!(every_thread_is_confined, the_user_changes_if_configured);

const NOBODY: u32 = 65534;
const DAC_OVERRIDE: u64 = 1 << 1;
const NET_ADMIN: u64 = 1 << 12;
/// The switch keeps this capability only on older kernels.
const BPF: u64 = 1 << 39;

fn as_root(site: Site) -> Option<Site> {
    fs::set_permissions(site.folder(), Permissions::from_mode(0o755)).unwrap();
    if rustix::process::geteuid().is_root() { Some(site) } else { privileged::skip("not root") }
}

/// One field of the status of each thread.
fn status(hub: &Hub, field: &str) -> Vec<String> {
    let threads = fs::read_dir(format!("/proc/{}/task", hub.switch().pid())).unwrap();
    let texts = threads.map(|thread| fs::read_to_string(thread.unwrap().path().join("status")).unwrap());
    let value =
        |text: String| text.lines().find_map(|line| Some(line.strip_prefix(field)?.trim().to_owned()));
    texts.map(|text| value(text).unwrap()).collect()
}

#[track_caller]
fn expect_confined(site: &Site, hub: &Hub, user: u32, more: u64) {
    let allowed = more | if site.backend == Backend::Xdp { NET_ADMIN | BPF } else { 0 };
    for (field, allowed) in
        [("CapEff:", allowed), ("CapPrm:", allowed), ("CapInh:", 0), ("CapAmb:", 0), ("CapBnd:", 0)]
    {
        let sets = status(hub, field);
        assert!(sets.len() >= 3, "the main thread, a worker and the journal");
        assert!(
            sets.iter().all(|set| u64::from_str_radix(set, 16).unwrap() & !allowed == 0),
            "{field} {sets:?}"
        );
    }
    assert!(status(hub, "NoNewPrivs:").iter().all(|flag| flag == "1"));
    assert!(status(hub, "Uid:").iter().all(|ids| *ids == vec![user.to_string(); 4].join("\t")));
}

/// Dials, fills more than one segment of the journal, and reads the counters.
fn start_and_work<'a>(site: &'a Site, keys: &str) -> Hub<'a> {
    let (hub, aa, ba) = site.start_dialled_pair(keys);
    for number in 0..20 {
        aa.relay(&ba, &padded("BA", number, 40_000));
    }
    hub.expect_count("delivered", 20);
    hub
}

fn every_thread_is_confined(site: Site) {
    let Some(site) = as_root(site) else { return };
    expect_confined(&site, &start_and_work(&site, ""), 0, 0);
}

fn the_user_changes_if_configured(site: Site) {
    let Some(site) = as_root(site) else { return };
    for _start in 0..2 {
        let hub = start_and_work(&site, "user = 'nobody'");
        expect_confined(&site, &hub, NOBODY, 0);
        assert!(status(&hub, "Gid:").iter().all(|ids| ids.split('\t').all(|id| id != "0")));
        assert!(status(&hub, "Groups:").iter().all(String::is_empty));
    }
    assert!(
        fs::read_dir(site.data_dir()).unwrap().all(|file| file.unwrap().metadata().unwrap().uid() == NOBODY)
    );
}

#[test]
fn root_can_still_use_the_data_directory_of_another_user() {
    let Some(site) = as_root(Site::loopback()) else { return };
    fs::create_dir(site.data_dir()).unwrap();
    chown(site.data_dir(), Some(NOBODY), None).unwrap();
    let hub = start_and_work(&site, "");
    expect_confined(&site, &hub, 0, DAC_OVERRIDE);
    hub.expect_log("keeping CAP_DAC_OVERRIDE");
}

#[test]
fn a_repair_by_root_leaves_every_file_to_the_user() {
    let Some(site) = as_root(Site::loopback()) else { return };
    start_and_work(&site, "user = 'nobody'").stop();
    let segment = File::options().write(true).open(site.data_dir().join("0000000002.segment")).unwrap();
    segment.write_all_at(b"damage", 100).unwrap();
    assert!(output(&mut site.command(&["journal", "repair"])).contains(".damaged"));
    start_and_work(&site, "user = 'nobody'");
}

#[test]
fn a_user_that_cannot_work_is_refused_at_the_start() {
    let Some(site) = as_root(Site::loopback()) else { return };
    site.start(&[AA.plain("")]).stop();
    for (user, words) in [("nobody", "chown -R nobody:"), ("no-such-user", "this host has no such user")] {
        site.expect_refusal(&[format!("user = '{user}'"), AA.plain("")], &[words]);
    }
}

/// On the test bed, a child gets a signal when the thread that started it ends (`PR_SET_PDEATHSIG`).
#[test]
fn a_change_of_user_keeps_the_parent_death_signal() {
    let Some(site) = Site::on_bed(Backend::Kernel, Default::default()).and_then(as_root) else { return };
    let start = || site.try_start(&["user = 'nobody'".into(), AA.plain("")]).unwrap();
    let switch = std::thread::scope(|scope| scope.spawn(start).join().unwrap());
    let status = format!("/proc/{}/status", switch.pid());
    wait_until("the switch is dead", || fs::read_to_string(&status).unwrap().contains("zombie"));
}
