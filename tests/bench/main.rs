//! `matip bench` must notice a faulty switch, and must count correctly. Nothing here asserts a speed.

mod play;
#[path = "../privileged/mod.rs"]
mod privileged;
mod profiles;
mod sweep;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Command, Output, Stdio};
use std::thread;
use std::time::Duration;

use matip_lab::bed::BedOptions;
use matip_lab::process::SwitchProcess;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

const MATIP: &str = env!("CARGO_BIN_EXE_matip-under-test");
const BRIEFLY: &str = "--json --warm-up 0s --duration 500ms";

fn bench(mut command: Command, options: &str) -> Output {
    command.arg("bench").args(options.split_whitespace()).output().unwrap()
}

/// Runs `matip` in a folder of its own, which holds one file.
fn with_file(name: &str, content: impl AsRef<[u8]>, arguments: &str) -> Output {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join(name), content).unwrap();
    Command::new(MATIP).current_dir(&folder).args(arguments.split_whitespace()).output().unwrap()
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is no number"))
}

fn results(output: &Output) -> Vec<Value> {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

fn assert_verified(result: &Value, subject: &str, fan_out: u64) {
    assert_eq!(result["subject"], subject);
    assert!(result["sent"].as_u64().unwrap() > 0, "{result}");
    assert_eq!(result["verified"], result["sent"].as_u64().unwrap() * fan_out, "{result}");
    assert_eq!((&result["rewritten"], &result["stale"]), (&0.into(), &0.into()));
}

fn assert_fails(output: &Output, status: i32, cause: &str) {
    let error = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(status) && error.contains(cause), "expected {cause:?}: {error}");
    assert!(output.stdout.is_empty());
}

/// Takes the second and third packets of one session, and returns the packets that the mock switch passes on.
type Fault = fn(Vec<u8>, Vec<u8>) -> Vec<Vec<u8>>;

fn packet(stream: &mut TcpStream) -> Option<Vec<u8>> {
    let mut packet = vec![0; 4];
    stream.read_exact(&mut packet).ok()?;
    packet.resize(u16::from_be_bytes([packet[2], packet[3]]).into(), 0);
    stream.read_exact(&mut packet[4..]).ok()?;
    Some(packet)
}

fn relay(mut from: TcpStream, mut to: TcpStream, fault: Fault) -> Option<()> {
    let [first, second, third] = [packet(&mut from)?, packet(&mut from)?, packet(&mut from)?];
    to.write_all(&[first, fault(second, third).concat()].concat()).ok()?;
    loop {
        to.write_all(&packet(&mut from).filter(|packet| packet[1] == 0)?).ok()?;
    }
}

const NO_FAULT: Fault = |second, third| vec![second, third];

/// Runs two sessions against a switch that passes each one's packets to the other.
fn against_mock(fault: Fault, options: &str) -> Output {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let target = listener.local_addr().unwrap();
    thread::spawn(move || {
        let [left, right] = [(); 2].map(|()| {
            let (mut stream, _) = listener.accept().unwrap();
            stream.set_nodelay(true).unwrap();
            assert_eq!(packet(&mut stream).unwrap()[..5], [1, 0xFE, 0, 10, 4]);
            stream.write_all(&[1, 0xFD, 0, 5, 0]).unwrap();
            stream
        });
        // The clones keep both connections open for as long as either relay runs.
        let (from, to) = (left.try_clone().unwrap(), right.try_clone().unwrap());
        thread::spawn(move || relay(from, to, fault));
        relay(right, left, NO_FAULT);
    });
    bench(Command::new(MATIP), &format!("{BRIEFLY} --repeats 1 --target {target} --sessions 2 {options}"))
}

#[test]
fn a_correct_switch_passes() {
    assert_verified(&results(&against_mock(NO_FAULT, "--window 4"))[0], "target", 1);
}

#[test]
fn a_faulty_switch_fails_the_run() {
    let faults: [(Fault, &str); 5] = [
        (|_, third| vec![third], "lost or out of order: message 2 of"),
        (|second, third| vec![third, second], "lost or out of order: message 2 of"),
        (|second, third| vec![second.clone(), second, third], "duplicate: message 1 of"),
        (|second, third| vec![[&second[..150], b"?", &second[151..]].concat(), third], "corrupt"),
        (|second, third| vec![[&second[..100], &third[100..]].concat(), third], "corrupt"),
    ];
    for (fault, cause) in faults {
        assert_fails(&against_mock(fault, "--window 4"), 1, cause);
    }
}

#[test]
fn the_loss_of_the_last_messages_is_noticed() {
    assert_fails(&against_mock(|_, _| Vec::new(), "--window 2 --timeout 3s"), 1, "lost: ");
}

#[test]
fn an_open_loop_charges_a_stall_to_every_message_that_was_due() {
    let stall: Fault = |second, third| {
        thread::sleep(Duration::from_millis(1500));
        vec![second, third]
    };
    let result = &results(&against_mock(stall, "--rate 1000"))[0];
    assert_verified(result, "target", 1);
    // Half of all messages were due before the stall ended, and at least a second before.
    assert!(result["latency_microseconds"]["p90"].as_f64().unwrap() >= 1e6, "{result}");
    assert!(result["warnings"].to_string().contains("the set rate was not reached"), "{result}");
}

#[test]
fn wrong_usage_names_the_cause() {
    for (options, cause) in [
        ("--loopback --sessions 3", "must be a multiple"),
        ("--loopback --size 10", "must be from 52 to 65527"),
        ("--loopback --window 1000", "from 1 to 999"),
        ("--loopback --routes 5", "each of the 256 sessions needs one"),
        ("--loopback --rate NaN", "--rate must be"),
        ("--loopback --subjects xdp", "AF_XDP needs"),
        ("--loopback --workload hub --size 200", "--size cannot be used with --workload hub"),
        ("--loopback --workload hub --fan-out 3", "--fan-out cannot be used with --workload hub"),
        ("--loopback --workload hub --sessions 8", "--sessions cannot be used with --workload hub"),
        ("--loopback --workload hub --durability memory", "always has the journal"),
        ("--loopback --workload hub --sweep window=1,2", "only the rate can be varied"),
        ("--loopback --workload hub --transport udp", "--workload hub needs --transport tcp"),
        ("--loopback --tls --transport udp", "--tls needs --transport tcp"),
        ("--target 127.0.0.1:1 --tls", "cannot be used with"),
        ("--target 127.0.0.1:1 --reflect", "AF_XDP needs"),
        ("--target 127.0.0.1:1 --offloads", "cannot be used with"),
    ] {
        assert_fails(&bench(Command::new(MATIP), options), 2, cause);
    }
}

#[test]
fn the_real_switch_passes_on_loopback() {
    let options = "--loopback --repeats 1 --subjects kernel,kernel-sync --sessions 16 --window 5 --threads 2";
    let both = results(&bench(
        Command::new(MATIP),
        &format!("{BRIEFLY} {options} --fan-out 3 --routes 100 --size 3000"),
    ));
    assert_verified(&both[0], "kernel", 3);
    assert_verified(&both[1], "kernel-sync", 3);
    assert_eq!((&both[0]["acknowledged"], &both[1]["acknowledged"]), (&false.into(), &true.into()));
}

/// Runs on loopback, and with both backends on the bed if there is one.
fn on_each_backend(options: &str) -> Vec<Value> {
    let places = ["--loopback"].into_iter().chain(privileged::bed(BedOptions::default()).map(|_| ""));
    let run =
        |place| results(&bench(Command::new(MATIP), &format!("{BRIEFLY} --repeats 1 {place} {options}")));
    places.flat_map(run).collect()
}

#[test]
fn the_hub_workload_has_batap_and_the_journal_and_every_delivery_is_verified() {
    for options in ["--workload hub", "--workload hub --tls --threads 2 --rate 2000"] {
        for (result, subject) in
            on_each_backend(options).iter().zip(["kernel-sync", "xdp-sync", "kernel-sync"])
        {
            assert_eq!((&result["workload"], &result["subject"]), (&"hub".into(), &subject.into()));
            assert_eq!((&result["acknowledged"], &result["stale"]), (&true.into(), &0.into()));
            let (sent, verified) = (number(&result["sent"]), number(&result["verified"]));
            assert!(sent > 0.0 && (2.0..4.0).contains(&(verified / sent)), "{result}");
        }
    }
}

#[test]
fn tls_carries_messages_of_several_records() {
    let all = on_each_backend("--tls --sessions 4 --window 3 --fan-out 3 --size 40000");
    for (result, subject) in all.iter().zip(["kernel", "xdp", "kernel"]) {
        assert_verified(result, subject, 3);
        assert_eq!(result["tls"], true);
    }
}

#[test]
fn every_subject_passes_on_the_bed() {
    let Some(_) = privileged::bed(BedOptions::default()) else { return };
    let options =
        format!("{BRIEFLY} --repeats 1 --sessions 32 --threads 2 --batap --subjects xdp,kernel --reflect");
    let all = results(&bench(Command::new(MATIP), &options));
    for (index, subject) in ["xdp", "kernel", "reflector"].into_iter().enumerate() {
        assert_verified(&all[index], subject, 1);
        assert_eq!(all[index]["generator"]["xdp_mode"], "native, copy");
        assert_eq!(all[index]["server"]["xdp_mode"].is_null(), subject == "kernel");
    }
}

#[test]
fn the_printed_configuration_serves_a_generator_on_another_host() {
    let Some(bed) = privileged::bed(BedOptions::default()) else { return };
    let options = "--target 192.0.2.1 --interface peers0 --sessions 8 --window 3";
    let printed =
        bench(bed.peers.command(MATIP), &format!("{options} --print-config --target-interface switch0"));
    let (configuration, folder) = (String::from_utf8(printed.stdout).unwrap(), tempfile::tempdir().unwrap());
    let mut switch =
        SwitchProcess::start(MATIP.as_ref(), &configuration, folder.path(), Some(&bed.switch)).unwrap();
    assert_eq!(switch.ready.listeners[0].backend, "xdp");
    let result = &results(&bench(bed.peers.command(MATIP), &format!("{BRIEFLY} --repeats 2 {options}")))[0];
    let repeats = result["repeats"].as_array().unwrap();
    let verified: u64 = repeats.iter().map(|repeat| repeat["verified"].as_u64().unwrap()).sum();
    let counters = switch.stop().unwrap().counters;
    assert_eq!((counters["accepted"], counters["delivered"], counters["marked"]), (verified, verified, 0));
}

#[test]
fn a_mirror_on_another_host_reflects_what_was_counted() {
    let Some(bed) = privileged::bed(BedOptions::default()) else { return };
    let options = "bench --reflect --listen 192.0.2.1 --interface switch0 --allow 192.0.2.0/24 --json";
    let mut mirror = bed.switch.command(MATIP);
    let mut mirror =
        mirror.args(options.split(' ')).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut log = BufReader::new(mirror.stderr.take().unwrap()).lines();
    assert!(log.any(|line| line.unwrap().contains("reflecting")));
    let options = format!("{BRIEFLY} --repeats 1 --reflect --target 192.0.2.1 --interface peers0");
    let output = bench(bed.peers.command(MATIP), &options);
    kill_process(Pid::from_child(&mirror), Signal::TERM).unwrap();
    let far_end: Value = serde_json::from_slice(&mirror.wait_with_output().unwrap().stdout).unwrap();
    let result = &results(&output)[0];
    assert_verified(result, "reflector", 1);
    assert_eq!(far_end["frames"], result["verified"]);
}

#[test]
fn udp_is_measured_and_verified() {
    let run = |options: &str| {
        let options = format!("{BRIEFLY} --repeats 1 --transport udp --sessions 4 --window 4 {options}");
        results(&bench(Command::new(MATIP), &options))
    };
    let on_loopback = run("--loopback --size 4096");
    assert_verified(&on_loopback[0], "kernel", 1);
    assert_eq!(on_loopback[0]["transport"], "udp");
    if privileged::bed(Default::default()).is_some() {
        let on_the_bed = run("--batap");
        assert_verified(&on_the_bed[0], "xdp", 1);
        assert_verified(&on_the_bed[1], "kernel", 1);
    }
}
