//! `matip send` and `matip recv` over TLS: with the switch, and with openssl as the peer.

use std::fs::{self, File};
use std::process::{Child, Command, Stdio};

use super::Openssl;
use super::pki::{issue, secured};
use crate::harness::*;

const TRUSTS_HUB: &str = "--tls-authority ca.pem --tls-name hub.example";
const AS_BA: &str = "--tls-certificate ba.pem --tls-key ba.key";

/// Starts the command, with its log in the file `command.log`.
fn start(site: &Site, line: &str) -> Child {
    let mut command = Command::new(MATIP);
    command
        .args(line.split_whitespace())
        .arg("--timeout=20s")
        .current_dir(site.folder())
        .stdout(Stdio::piped());
    command.stderr(File::create(site.folder().join("command.log")).unwrap()).spawn().unwrap()
}

fn log(site: &Site) -> String {
    fs::read_to_string(site.folder().join("command.log")).unwrap()
}

/// Checks the exit status and the log, and returns standard output.
#[track_caller]
fn finish(site: &Site, command: Child, status: i32, logged: &str) -> String {
    let output = command.wait_with_output().unwrap();
    assert!(output.status.code() == Some(status) && log(site).contains(logged), "{logged}: {}", log(site));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn they_talk_to_the_switch_and_name_the_cause_of_each_failure() {
    let site = secured(Site::loopback());
    issue(site.folder(), "other", None, 90);
    let hub = site.start(&[
        BA.link(&format!("batap = true\nhairpin = true\nallow = ['127.0.0.1']\n{}", super::DEMANDS_BA))
    ]);
    let (at, longest) = (hub.address, padded("BA", 1, 65_527));
    fs::write(site.folder().join("long.tty"), &longest).unwrap();
    let send = |flags: &str| start(&site, &format!("send long.tty --batap --to {at} {flags}"));
    for (flags, cause) in [
        ("", "the peer speaks TLS; add --tls-authority"),
        (AS_BA, "--tls-authority is needed"),
        ("--tls-authority ca.pem", "not for the expected name; check --tls-name"),
        ("--tls-authority other.pem --tls-name hub.example", "trusted authority; check --tls-authority"),
        ("--tls-authority none.pem", "--tls-authority: cannot read none.pem"),
        ("--tls-authority ca.pem --transport udp", "TLS needs TCP"),
        (TRUSTS_HUB, "check --hld and --tls-certificate"),
        (
            &format!("{TRUSTS_HUB} --tls-certificate ba.pem --tls-key aa.key"),
            "--tls-key: aa.key is not the key",
        ),
    ] {
        finish(&site, send(flags), 1, cause);
    }
    assert_eq!(hub.count("sessions_opened"), 0);

    finish(&site, send(&format!("{TRUSTS_HUB} {AS_BA}")), 0, "sent 1 message, acknowledged by BATAP");
    let recv = start(&site, &format!("recv --batap --count=1 --from {at} {TRUSTS_HUB} {AS_BA}"));
    assert_eq!(finish(&site, recv, 0, ""), longest + "\n");
    hub.expect_count("delivered", 1);
}

#[test]
fn send_talks_to_an_openssl_server() {
    let site = secured(Site::loopback());
    fs::write(site.folder().join("one.tty"), numbered("AA", 1)).unwrap();
    for version in ["-tls1_2", "-tls1_3"] {
        let at = site.socket(BA.host).local_addr().unwrap().as_socket().unwrap();
        let line = format!("s_server {version} -accept {at} -cert hub.pem -key hub.key -Verify 1");
        let mut server = Openssl::start(&site, &line);
        wait_until("openssl listens", || std::net::TcpStream::connect(at).is_ok());
        let send = |own: &str| start(&site, &format!("send one.tty --no-stop --to {at} {TRUSTS_HUB} {own}"));
        finish(&site, send(""), 1, "check --tls-certificate");

        let send = send(AS_BA);
        server.expect(OPEN_PLAIN);
        server.send(ACCEPT);
        server.expect(&data(&numbered("AA", 1)));
        server.expect(CLOSE);
        finish(&site, send, 0, "sent 1 message");
    }
}

#[test]
fn a_listening_recv_serves_only_the_openssl_client_with_the_right_certificate() {
    let site = secured(Site::loopback());
    let listen = "recv --listen 127.0.0.1:0 --count=1 --tls-certificate hub.pem --tls-key hub.key";
    finish(&site, start(&site, &format!("{listen} --tls-authority ca.pem")), 1, "--tls-name is needed");
    let recv = start(&site, &format!("{listen} --tls-authority ca.pem --tls-name ba.example"));
    wait_until("recv listens", || log(&site).contains('\n'));
    let at = log(&site).split_whitespace().last().unwrap().to_owned();
    let connect = |own: &str| {
        Openssl::start(&site, &format!("s_client -connect {at} -verify_hostname hub.example{own}"))
    };
    for (own, cause) in
        [("", "the peer showed none"), (" -cert aa.pem -key aa.key", "not for the expected name")]
    {
        let _stranger = connect(own);
        wait_until(cause, || log(&site).contains(cause));
    }
    let mut ba = connect(" -cert ba.pem -key ba.key");
    ba.send(&[OPEN_PLAIN, &data(&numbered("AA", 1))].concat());
    ba.expect(ACCEPT);
    ba.expect(CLOSE);
    assert_eq!(finish(&site, recv, 0, "session open"), numbered("AA", 1) + "\n");
}
