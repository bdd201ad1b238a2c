//! The switch in a guest, and what its commands say.

use serde_json::Value;

use crate::host::Host;
use crate::{partners, wait_until};

/// Writes the partners' configuration where the commands find it by themselves.
pub fn configure(host: &Host, interface: &str) {
    let settings = format!("[[interface]]\nname = '{interface}'\n{}", host.setup.keys);
    let settings = if host.setup.keys.is_empty() { "" } else { &settings };
    host.write("matip.toml", &(partners::configuration(interface) + settings));
}

/// The findings of `matip doctor` that are failures. Its exit status has to agree.
#[track_caller]
pub fn failures(host: &Host, doctor: &str) -> Vec<Value> {
    let (status, output) = host.attempt(&format!("{doctor} --json 2>/dev/null"));
    assert!(!output.contains("setcap"), "{output}");
    let report: Value = serde_json::from_str(&output).unwrap_or_else(|_| panic!("{output}"));
    let findings = report["findings"].as_array().unwrap().iter();
    let failures: Vec<_> = findings.filter(|finding| finding["level"] == "failure").cloned().collect();
    assert_eq!(status, i32::from(!failures.is_empty()));
    failures
}

#[track_caller]
pub fn expect_no_failure(host: &Host, doctor: &str) {
    let failures = failures(host, doctor);
    assert!(failures.is_empty(), "`{doctor}` finds {failures:?}");
}

/// The status code of `/readyz`, or None if nothing listens.
pub fn readiness(host: &Host) -> Option<u16> {
    let (_, output) = host.attempt("wget -S -O- http://127.0.0.1:8351/readyz");
    output.split_once("HTTP/1.1 ")?.1[..3].parse().ok()
}

pub struct Hub<'a>(&'a Host);

impl<'a> Hub<'a> {
    /// Starts the switch, and waits until it says that it is ready.
    pub fn start(host: &'a Host) -> Self {
        let hub = Hub::spawn(host);
        hub.expect_readiness(200);
        hub
    }

    pub fn spawn(host: &'a Host) -> Self {
        host.run("rm -f status; (sh -c 'echo $$ > pid; exec matip serve' || s=$?; echo ${s:-0} > status) > log 2>&1 &");
        Hub(host)
    }

    #[track_caller]
    pub fn expect_readiness(&self, code: u16) {
        wait_until(&format!("/readyz gives {code}"), || {
            assert_eq!(self.exit_status(), None, "the switch has ended");
            readiness(self.0) == Some(code)
        });
    }

    /// What `matip status` says of the interface.
    pub fn interface(&self) -> Value {
        let status = self.0.run("matip status --json");
        serde_json::from_str::<Value>(&status).unwrap()["interfaces"][0].take()
    }

    pub fn log(&self) -> String {
        self.0.run("cat log")
    }

    /// Waits for a switch that is to end by itself with a failure, and gives its log.
    #[track_caller]
    pub fn failure(self) -> String {
        assert_eq!(self.wait(), 1);
        self.log()
    }

    pub fn kill(self) {
        self.0.run("kill -KILL $(cat pid)");
        self.wait();
    }

    #[track_caller]
    pub fn stop(self) {
        self.0.run("kill $(cat pid)");
        assert_eq!(self.wait(), 0);
    }

    #[track_caller]
    fn wait(&self) -> i32 {
        wait_until("the switch ends", || self.exit_status().is_some());
        self.exit_status().unwrap()
    }

    fn exit_status(&self) -> Option<i32> {
        self.0.attempt("cat status").1.parse().ok()
    }
}

impl Drop for Hub<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!(
                "{}",
                self.0.attempt("tail -n 60 log; ip -d link; ip neighbour; matip status --json").1
            );
        }
    }
}
