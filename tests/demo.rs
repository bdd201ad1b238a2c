//! `matip demo`, with privileges and without.

mod privileged;

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use serde_json::{Value, json};

const MATIP: &str = env!("CARGO_BIN_EXE_matip-under-test");
const NOBODY: u32 = 65_534;

/// Runs the demo to its end, checks that it leaves no file behind, and gives its output.
fn demo(mut command: Command, arguments: &[&str]) -> String {
    let scratch = tempfile::tempdir().unwrap();
    fs::set_permissions(&scratch, Permissions::from_mode(0o777)).unwrap();
    command.arg("demo").args(arguments).env("TMPDIR", scratch.path()).env_remove("CLICOLOR_FORCE");
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert_eq!(fs::read_dir(&scratch).unwrap().count(), 0);
    String::from_utf8(output.stdout).unwrap()
}

fn checked_json(command: Command) -> Value {
    let outcome: Value = serde_json::from_str(&demo(command, &["--json"])).unwrap();
    assert_eq!(json!([outcome["accepted"], outcome["delivered"], outcome["intercepted"]]), json!([9, 11, 1]));
    let late = outcome["acts"][4]["messages"].as_array().unwrap();
    assert_eq!(
        late.iter().map(|message| &message["priority_code"]).collect::<Vec<_>>(),
        ["QS", "QU", "QK", "QD"]
    );
    outcome
}

#[test]
fn with_privileges_it_runs_on_af_xdp() {
    let Some(_bed) = privileged::bed(Default::default()) else { return };
    let outcome = checked_json(Command::new(MATIP));
    assert_eq!(outcome["backend"], "xdp");
    assert!(outcome["xdp"]["frames_received"].as_u64().unwrap() > 0);

    let story = demo(Command::new(MATIP), &[]);
    assert!(story.contains("AF_XDP (native, copy)") && !story.contains("sudo"), "{story}");
    assert!(!story.contains('\x1B'), "a pipe gets no colours");
}

#[test]
fn without_privileges_it_runs_on_the_kernel_backend_and_says_so() {
    // Another user may not be able to reach the build folder. `cp` does the writing, since a file that this
    // process holds open while another test forks cannot be run.
    let folder = tempfile::tempdir().unwrap();
    fs::set_permissions(&folder, Permissions::from_mode(0o755)).unwrap();
    let program = folder.path().join("my matip");
    assert!(Command::new("cp").arg(MATIP).arg(&program).status().unwrap().success());
    fs::set_permissions(&program, Permissions::from_mode(0o755)).unwrap();
    let unprivileged = || {
        let mut command = Command::new(&program);
        if rustix::process::geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    };

    let outcome = checked_json(unprivileged());
    assert_eq!(outcome["backend"], "kernel");
    assert!(outcome["xdp_unavailable"].as_str().unwrap().contains("needs root"));

    let story = demo(unprivileged(), &[]);
    assert!(story.contains("kernel backend"), "{story}");
    assert!(story.contains(&format!("sudo '{}' demo", program.display())), "{story}");
}

#[test]
fn root_without_capabilities_is_not_told_to_use_sudo() {
    let Some(_bed) = privileged::bed(Default::default()) else { return };
    let mut confined = Command::new("setpriv");
    confined.args(["--bounding-set=-bpf,-perfmon,-sys_admin", MATIP]);
    let story = demo(confined, &[]);
    assert!(story.contains("did not use AF_XDP: cannot make a network namespace"), "{story}");
    assert!(!story.contains("sudo"), "{story}");
}

#[test]
fn a_program_that_the_verifier_refuses_is_a_failure_of_demo_doctor_and_bench() {
    const OBJECT: &[u8] = include_bytes!("../switch/crates/net/src/xdp/program.o");
    const EXIT: [u8; 8] = [0x95, 0, 0, 0, 0, 0, 0, 0];
    /// `r0 = 0`, so that the program runs off its end.
    const NO_EXIT: [u8; 8] = [0xB7, 0, 0, 0, 0, 0, 0, 0];
    let Some(_bed) = privileged::bed(Default::default()) else { return };
    let (folder, mut bytes) = (tempfile::tempdir().unwrap(), fs::read(MATIP).unwrap());
    let start = memchr::memmem::find(&bytes, OBJECT).unwrap();
    let words = bytes[start..][..OBJECT.len()].as_chunks_mut().0.iter_mut();
    words.filter(|word| **word == EXIT).for_each(|word| *word = NO_EXIT);
    let [draft, program] = ["draft", "matip"].map(|name| folder.path().join(name));
    fs::write(&draft, bytes).unwrap();
    assert!(Command::new("install").args([&draft, &program]).status().unwrap().success());

    for command in ["demo", "doctor", "bench"] {
        let output = Command::new(&program).arg(command).current_dir(&folder).output().unwrap();
        let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert_eq!(output.status.code(), Some(1), "{command}: {said}");
        assert!(said.contains("refuses the XDP program") && said.contains("not an exit or jmp"), "{said}");
    }
}
