//! `matip doctor` on the test bed: its findings are true, and the commands that it prints fix them.

use std::process::Command;

use matip_lab::bed::{BedOptions, Side};
use matip_net::netlink;
use serde_json::{Value, json};

use crate::harness::*;
use crate::interfaces::run_shell;
use crate::privileged;

struct Diagnosis {
    status: i32,
    findings: Vec<Value>,
}

impl Diagnosis {
    fn of(mut command: Command) -> Diagnosis {
        let output = command.arg("--json").output().unwrap();
        let report: Value = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
        Diagnosis {
            status: output.status.code().unwrap(),
            findings: report["findings"].as_array().unwrap().clone(),
        }
    }

    fn of_interface(side: &Side, name: &str) -> Diagnosis {
        let mut command = side.command(MATIP);
        command.args(["doctor", "--interface", name]);
        Diagnosis::of(command)
    }

    #[track_caller]
    fn finding(&self, check: &str) -> &Value {
        self.findings.iter().find(|finding| finding["check"] == check).expect("the check was made")
    }

    fn failures(&self) -> Vec<&Value> {
        self.findings.iter().filter(|finding| finding["level"] == "failure").collect()
    }
}

#[test]
fn the_printed_commands_fix_the_findings() {
    let Some(bed) = privileged::bed(BedOptions::default()) else { return };
    let (side, index) = (&bed.switch, bed.switch.device().unwrap().index);
    side.run(|| netlink::set_up(index, false)).unwrap();
    let before = Diagnosis::of_interface(side, "switch0");
    assert_eq!((before.status, before.failures()), (1, vec![before.finding("link")]));
    for command in before.failures().iter().flat_map(|finding| finding["mend"].as_array().unwrap()) {
        run_shell(side, command.as_str().unwrap());
    }
    wait_until("the carrier is back", || Diagnosis::of_interface(side, "switch0").status == 0);
    let after = Diagnosis::of_interface(side, "switch0");
    assert_eq!((after.status, after.failures()), (0, vec![]));
    assert_eq!(after.finding("driver")["message"], "veth has native XDP, in copy mode only");
    assert_eq!(after.finding("veth peer")["level"], "unknown");
}

#[test]
fn a_configuration_is_examined_and_a_running_switch_is_noticed() {
    let Some(site) = Site::on_bed(Backend::Xdp, BedOptions { queues: 2, ..BedOptions::default() }) else {
        return;
    };
    let hub = site.start(&[AA.plain(""), interface_table("ring_size = 64\nbusy_poll = true")]);
    let bed = site.test_bed();
    let mut beside_the_file = bed.switch.command(MATIP);
    beside_the_file.arg("doctor").current_dir(site.folder());
    let running = Diagnosis::of(beside_the_file);
    assert_eq!((running.status, running.failures()), (0, vec![]));
    assert!(running.finding("xdp program")["message"].as_str().unwrap().ends_with("the switch is running"));
    let stranger = Diagnosis::of_interface(&bed.switch, "switch0");
    assert_eq!((stranger.status, stranger.failures()), (1, vec![stranger.finding("xdp program")]));
    hub.stop();
    let stopped = Diagnosis::of(site.command(&["doctor"]));
    assert_eq!((stopped.status, stopped.failures()), (0, vec![]));
    assert_eq!(stopped.finding("locked memory")["message"], "the rings lock 768 KiB, which is allowed");
    assert_eq!(stopped.finding("queues")["message"], "queues: 2, workers: 1");
    assert_eq!(stopped.finding("busy poll")["level"], "unknown");
    assert!(
        stopped.finding("data directory")["message"]
            .as_str()
            .unwrap()
            .contains(site.data_dir().to_str().unwrap())
    );
}

#[test]
fn a_veth_peer_in_the_same_namespace_is_examined_and_a_missing_interface_fails() {
    let Some(bed) = privileged::bed(BedOptions::default()) else { return };
    run_shell(&bed.switch, "ip link add near type veth peer name far");
    let diagnosis = Diagnosis::of_interface(&bed.switch, "near");
    assert_eq!(diagnosis.finding("veth peer")["mend"], json!(["ethtool -K far tx off tso off"]));
    let missing = Diagnosis::of_interface(&bed.switch, "absent0");
    assert_eq!((missing.status, missing.failures()), (1, vec![missing.finding("interface")]));
}

#[test]
fn the_host_alone_never_fails_since_the_kernel_backend_needs_nothing() {
    let mut command = Command::new(MATIP);
    command.arg("doctor");
    let diagnosis = Diagnosis::of(command);
    let checks: Vec<_> = diagnosis.findings.iter().map(|finding| &finding["check"]).collect();
    assert_eq!(
        json!([diagnosis.status, checks]),
        json!([0, ["privileges", "kernel", "locked memory", "cores"]])
    );
}
