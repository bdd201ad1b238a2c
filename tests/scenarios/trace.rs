//! `matip link trace`, read back by tcpdump.

use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use serde_json::Value;

use crate::harness::*;
use crate::tls::pki::{Secure, secured};

on_both_backends!(a_trace_has_one_links_packets_in_both_directions);

/// A running `matip link trace`, and the file that it writes.
pub struct Tracing(Child, PathBuf);

impl Tracing {
    pub fn start(site: &Site, options: &[&str]) -> Tracing {
        let file = site.folder().join("BA.pcap");
        let mut command = site.command(&["link", "trace", "BA", "--json", "--out", file.to_str().unwrap()]);
        let child = command.args(options).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        wait_until("the trace has begun", || file.exists());
        Tracing(child, file)
    }

    pub fn wait_for(&self, bytes: &[u8]) {
        wait_until("the trace has it", || holds(&std::fs::read(&self.1).unwrap(), bytes));
    }

    /// What tcpdump makes of the file, if it is installed.
    pub fn read(&self) -> Option<String> {
        let mut command = Command::new("tcpdump");
        command.args(["-nvvA", "-r", "-"]).stdin(std::fs::File::open(&self.1).unwrap());
        has_program("tcpdump").then(|| output(&mut command))
    }
}

impl Drop for Tracing {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn holds(bytes: &[u8], part: &[u8]) -> bool {
    bytes.windows(part.len()).any(|window| window == part)
}

fn a_trace_has_one_links_packets_in_both_directions(site: Site) {
    let Some(site) = site.with_two_workers() else { return };
    let hub = site.start(&[AA.plain(""), BA.batap(""), CX.plain("")]);
    let (aa, cx) = (hub.plain(AA), hub.plain(CX));
    let trace = Tracing::start(&site, &[]);
    let ba = hub.connect(BA.host);
    ba.send(OPEN_PLAIN);
    let refusal = ba.packet();
    ba.open(OPEN_BATAP);
    aa.send_data(&numbered("CX", 111));
    cx.expect_data(&numbered("CX", 111));
    aa.send_data(&padded("BA", 222, 65_500));
    ba.expect_data(&first_copy(&padded("BA", 222, 65_500), 1));
    ba.acknowledge(1);
    ba.send(CLOSE);
    trace.wait_for(CLOSE);

    let file = std::fs::read(&trace.1).unwrap();
    assert!([OPEN_PLAIN, &refusal, OPEN_BATAP, ACCEPT].iter().all(|packet| holds(&file, packet)));
    assert_eq!(trace.1.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert!(hub.matip(&["audit"]).contains("link trace"));
    let Some(text) = trace.read() else { return };
    let [peer, switch] =
        [ba.stream.local_addr().unwrap(), hub.address].map(|end| end.to_string().replace(':', "."));
    for words in [
        &format!("{peer} > {switch}: Flags [P.]"),
        &format!("{switch} > {peer}"),
        "NUMBER 222",
        "IMA001",
        "(correct)",
    ] {
        assert!(text.contains(words), "{words:?} is not in:\n{text}");
    }
    assert!(
        !text.contains("NUMBER 111") && !text.contains("incorrect") && !text.contains("bad cksum"),
        "{text}"
    );
}

#[test]
fn a_trace_sees_through_tls_on_a_session_that_is_open_already() {
    let Some(site) = secured(Site::loopback()).with_ipv6() else { return };
    let hub = site.start(&[BA.plain("hairpin = true")]);
    let mut ba = Secure::new(&site, hub.connect(BA.host), None).opened(OPEN_PLAIN);
    let trace = Tracing::start(&site, &[]);
    ba.send(&data(&numbered("BA", 1)));
    ba.expect(&data(&numbered("BA", 1)));
    ba.send(CLOSE);
    trace.wait_for(CLOSE);
    let Some(text) = trace.read() else { return };
    assert_eq!((text.matches("NUMBER 1").count(), text.matches("IP6").count()), (2, 3), "{text}");
}

#[test]
fn a_trace_ends_at_its_time_or_its_size() {
    let site = Site::loopback();
    let hub = site.start(&[AA.plain(""), BA.plain("")]);
    let file = site.folder().join("short.pcap");
    let arguments = ["link", "trace", "BA", "--duration", "50ms", "--out", file.to_str().unwrap()];
    assert!(hub.matip(&arguments).ends_with("short.pcap: 0 packets, 0 dropped\n"));
    assert!(hub.matip_fails(&arguments).contains("File exists"));

    let ba = hub.plain(BA);
    let mut trace = Tracing::start(&site, &["--max-size", "4KiB"]);
    for _ in 0..100 {
        ba.expect_nothing();
    }
    let summary: Value = serde_json::from_reader(trace.0.stdout.take().unwrap()).unwrap();
    // A file header, and then for each packet a record header, IP, TCP and MATIP.
    assert_eq!(summary["packets"], (4096 - 24) / (16 + 20 + 20 + 4));
    assert_eq!(summary["bytes"], trace.1.metadata().unwrap().len());

    hub.call("GET", "/links/ZZ/trace", "").expect_error(404, "no link named");
    hub.call("GET", "/links/BA/trace?duration_seconds=-1", "").expect_error(400, "at most 3600 seconds");
    hub.call("GET", "/links/BA/trace?max_bytes=1", "").expect_error(400, "1 KiB");
    hub.call_as(&hub.token_for("desk", "operate"), "GET", "/links/BA/trace", "").expect_error(403, "read");
}

#[test]
fn a_reader_that_stalls_holds_up_no_message_and_is_told_what_it_missed() {
    let mut site = Site::loopback();
    site.durability = "memory";
    let hub = site.start(&[BA.plain("hairpin = true")]);
    let (ba, mut reader) = (hub.plain(BA), hub.http_connection());
    let (host, token) = (reader.peer_addr().unwrap(), hub.token());
    write!(
        reader,
        "GET /api/v1/links/BA/trace HTTP/1.1\r\nHost: {host}\r\nAuthorization: Bearer {token}\r\n\r\n"
    )
    .unwrap();
    reader.read_exact(&mut [0]).unwrap();
    let message = padded("BA", 1, 60_000);
    for _ in 0..400 {
        ba.send_data(&message);
        ba.expect_data(&message);
    }
    let mut last = Vec::new();
    while !holds(&last, b"matip dropped ") {
        last.drain(..last.len().saturating_sub(20));
        let mut bytes = [0; 1 << 16];
        let count = reader.read(&mut bytes).expect("a notice comes");
        assert_ne!(count, 0);
        last.extend(&bytes[..count]);
    }
}
