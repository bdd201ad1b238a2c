//! `send` and `recv`, through the real binary, against a peer whose bytes are written out by hand.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/messages/canonical.tty");
const MESSAGE: &[u8] = include_bytes!("messages/canonical.tty");
const ACCEPT: &[u8] = b"\x01\xFD\x00\x05\x00";
const CLOSE: &[u8] = b"\x01\xFC\x00\x05\x00";
const STOP: &[u8] = b"\x01\xF9\x00\x04";
const OPEN: &[u8] = b"\x01\xFE\x00\x06\x04\x00";
const OPEN_BATAP: &[u8] = b"\x01\xFE\x00\x06\x04\x20";

fn spawn(args: &[&str]) -> Child {
    let mut command = Command::new(env!("CARGO_BIN_EXE_matip-under-test"));
    command.args(args).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

fn data(parts: &[&[u8]]) -> Vec<u8> {
    let payload = parts.concat();
    [&[1, 0], &(4 + payload.len() as u16).to_be_bytes(), &payload[..]].concat()
}

/// The far end of a command's connection.
struct Peer {
    stream: TcpStream,
    child: Child,
}

impl Peer {
    /// Runs a command with the peer's address as its last argument, and expects it to send `open`. `send` adds a stop.
    fn of(args: &[&str], open: &[u8]) -> Self {
        Self::with_input(b"", args, open)
    }

    /// Like [`Peer::of`], with `input` on the command's standard input.
    fn with_input(input: &[u8], args: &[&str], open: &[u8]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let timeout = Some(Duration::from_secs(20));
        socket2::SockRef::from(&listener).set_read_timeout(timeout).unwrap();
        let mut child = spawn(&[args, &[&listener.local_addr().unwrap().to_string()]].concat());
        child.stdin.take().unwrap().write_all(input).unwrap();
        let mut peer = Self { stream: listener.accept().unwrap().0, child };
        peer.stream.set_read_timeout(timeout).unwrap();
        peer.expect(open);
        if args[0] == "send" && !args.contains(&"--no-stop") {
            peer.expect(STOP);
        }
        peer
    }

    /// Runs `recv` with BATAP, saving its messages in `dir`, and confirms its open.
    fn saving_to(dir: &Path) -> Self {
        let mut peer = Self::of(&["recv", "--batap", "--out", dir.to_str().unwrap(), "--from"], OPEN_BATAP);
        peer.say(ACCEPT);
        peer
    }

    fn say(&mut self, bytes: &[u8]) -> &mut Self {
        self.stream.write_all(bytes).unwrap();
        self
    }

    #[track_caller]
    fn expect(&mut self, expected: &[u8]) -> &mut Self {
        let mut bytes = vec![0; expected.len()];
        self.stream.read_exact(&mut bytes).unwrap();
        assert_eq!(bytes.escape_ascii().to_string(), expected.escape_ascii().to_string());
        self
    }

    /// Hangs up, checks the exit status and the log, and returns standard output.
    #[track_caller]
    fn finish(self, status: i32, logged: &str) -> Vec<u8> {
        drop(self.stream);
        let output = self.child.wait_with_output().unwrap();
        let log = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(status) && log.contains(logged), "{}: {log}", output.status);
        output.stdout
    }
}

#[test]
fn send_keeps_to_its_window_and_answers_queries() {
    let args = ["send", SAMPLE, SAMPLE, "--batap", "--window=1", "--hld=1111", "--peer-hld=0x2222", "--to"];
    let mut peer = Peer::of(&args, b"\x01\xFE\x00\x0A\x04\x22\x11\x11\x22\x22");
    peer.say(ACCEPT).expect(&data(&[MESSAGE, b" 001"]));
    peer.say(b"\x01\xFB\x00\x04").expect(b"\x01\xFA\x00\x04");
    peer.say(&[b"\x01\xF9\x00\x04", &data(&[b"IMA001"])[..], b"\x01\xFB\x00\x04"].concat());
    peer.expect(b"\x01\xFA\x00\x04").say(b"\x01\xF8\x00\x04").expect(&data(&[MESSAGE, b" 002"]));
    peer.say(&data(&[b"IMA002"])).expect(CLOSE);
    peer.finish(0, "sent 2 messages, acknowledged by BATAP");
}

#[test]
fn send_repeats_marked_and_then_fails() {
    let mut peer = Peer::of(&["send", SAMPLE, "--batap", "--timeout=1s", "--tries=2", "--to"], OPEN_BATAP);
    peer.say(ACCEPT).expect(&data(&[MESSAGE, b" 001"])).say(&data(&[b"IMA002"]));
    peer.expect(&data(&[MESSAGE, b"P001"])).expect(CLOSE);
    peer.finish(1, &format!("timed out waiting for an acknowledgement; not confirmed: {SAMPLE}"));
}

#[test]
fn send_without_batap_closes_gracefully_and_keeps_what_it_is_given() {
    let mut peer = Peer::of(&["send", SAMPLE, "--no-stop", "--to"], OPEN);
    peer.say(ACCEPT).expect(&data(&[MESSAGE])).expect(CLOSE).say(&data(&[b"LATE"]));
    assert_eq!(peer.finish(0, "acknowledged by the peer's TCP"), b"LATE\n");
}

#[test]
fn a_refusal_and_a_hang_up_are_explained() {
    let mut peer = Peer::of(&["send", SAMPLE, "--to"], OPEN);
    peer.say(b"\x01\xFD\x00\x05\x43");
    peer.finish(1, "the two ends disagree on BATAP (code 0x43); add --batap");
    Peer::of(&["recv", "--from"], OPEN).finish(1, "may not allow this source address");
}

#[test]
fn recv_saves_before_it_acknowledges_and_overwrites_nothing() {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("000007.tty"), "old").unwrap();
    let args = ["recv", "--batap", "--count=1", "--out", dir.path().to_str().unwrap(), "--from"];
    let mut peer = Peer::of(&args, OPEN_BATAP);
    peer.say(&[ACCEPT, &data(&[MESSAGE, b"P000"]), &data(&[b"BEYOND THE COUNT 001"])].concat());
    peer.expect(&data(&[b"IMA000"]));
    assert_eq!(std::fs::read(dir.path().join("000008.pdm.tty")).unwrap(), MESSAGE);
    peer.expect(CLOSE);
    peer.finish(0, "");
    assert_eq!(visible(dir.path()), ["000007.tty", "000008.pdm.tty"]);
}

#[test]
fn recv_saves_and_acknowledges_together_what_came_together() {
    let dir = tempfile::tempdir().unwrap();
    let mut peer = Peer::saving_to(dir.path());
    let packets = [&b"ONE 001"[..], b"TWOP002", b"THREE 003", b"NO TRAILER"].map(|payload| data(&[payload]));
    peer.say(&packets.concat()).expect(&data(&[b"IMA001002003"]));
    let names = ["000001.tty", "000002.pdm.tty", "000003.tty"];
    assert_eq!(visible(dir.path()), names);
    let saved = names.map(|name| std::fs::read_to_string(dir.path().join(name)).unwrap());
    assert_eq!(saved, ["ONE", "TWO", "THREE"]);
    peer.finish(1, "does not end in a BATAP trailer");
}

#[test]
fn recv_acknowledges_no_serial_of_one_session_in_the_next() {
    let mut peer = Peer::of(&["recv", "--batap", "--count=2", "--from"], OPEN_BATAP);
    peer.say(&[ACCEPT, &data(&[b"OLD 007"]), OPEN_BATAP, &data(&[b"NEW 001"])].concat());
    peer.expect(&data(&[b"IMA007"])).expect(ACCEPT).expect(&data(&[b"IMA001"])).expect(CLOSE);
    assert_eq!(peer.finish(0, ""), b"OLD\nNEW\n");
}

#[test]
fn send_fills_its_window_again_in_whatever_order_the_answers_come() {
    let mut peer =
        Peer::with_input(&MESSAGE.repeat(5), &["send", "--batap", "--window=3", "--to"], OPEN_BATAP);
    let sent = |serial: u8| data(&[MESSAGE, format!(" {serial:03}").as_bytes()]);
    peer.say(ACCEPT).expect(&[1, 2, 3].map(sent).concat());
    peer.say(&data(&[b"IMA003002"])).expect(&[4, 5].map(sent).concat());
    peer.say(&data(&[b"IMA005001004"])).expect(CLOSE);
    peer.finish(0, "sent 5 messages");
}

fn visible(dir: &Path) -> Vec<String> {
    let names = dir.read_dir().unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let mut names: Vec<_> = names.filter(|name| !name.starts_with('.')).collect();
    names.sort();
    names
}

#[test]
fn recv_reuses_no_name_after_its_files_are_taken_away() {
    let dir = tempfile::tempdir().unwrap();
    let start = || Peer::saving_to(dir.path());
    let take = |peer: &mut Peer, name: &str| {
        peer.say(&data(&[MESSAGE, b" 001"])).expect(&data(&[b"IMA001"]));
        assert_eq!(visible(dir.path()), [name]);
        std::fs::remove_file(dir.path().join(name)).unwrap();
    };
    let (mut first, mut beside) = (start(), start());
    take(&mut first, "000001.tty");
    take(&mut beside, "000002.tty");
    take(&mut first, "000003.tty");
    let mut later = start();
    take(&mut later, "000004.tty");
    for mut peer in [first, beside, later] {
        peer.say(CLOSE);
        peer.finish(0, "");
    }
}

#[test]
fn recv_shows_no_file_before_it_is_whole() {
    use rustix::process::{Pid, Resource, Rlimit, prlimit};

    let dir = tempfile::tempdir().unwrap();
    let mut peer = Peer::saving_to(dir.path());
    // The kernel kills the command when its file has reached this size.
    for (resource, bytes) in [(Resource::Fsize, 50), (Resource::Core, 0)] {
        let limit = Rlimit { current: Some(bytes), maximum: Some(bytes) };
        prlimit(Some(Pid::from_child(&peer.child)), resource, limit).unwrap();
    }
    peer.say(&data(&[MESSAGE, b" 001"]));
    assert_eq!(peer.stream.read(&mut [0]).unwrap(), 0);
    assert!(!peer.child.wait().unwrap().success() && visible(dir.path()).is_empty());
}

#[test]
fn send_names_the_sitatex_sections_that_it_leaves_off() {
    let input = "=DESTINATION TYPE B\nSTX,LHRKKZZ\n=DESTINATION FAX\n1\n=ORIGIN\nOSLKLZZ\n=SUBJECT\nLate\n=EMPTY\n=TEXT\nA";
    let mut peer = Peer::with_input(input.as_bytes(), &["send", "--to"], OPEN);
    peer.say(ACCEPT).expect(&data(&[b"\r\n\x01LHRKKZZ\r\n.OSLKLZZ\r\n\x02A\r\n\x03"])).expect(CLOSE);
    peer.finish(0, "no place for it: =DESTINATION FAX, =SUBJECT;");
}

#[test]
fn send_takes_a_file_as_bytes_unless_it_is_marked_as_utf_16_or_has_to_be_translated() {
    let latin_1 = b"LHRKKZZ\n.OSLKLZZ\n\xDC";
    let utf_16 = Vec::from_iter([0xFE, 0xFF].into_iter().chain(latin_1.iter().flat_map(|&byte| [0, byte])));
    for (file, sent) in [(&latin_1[..], &latin_1[..]), (&utf_16, "LHRKKZZ\n.OSLKLZZ\nÜ".as_bytes())] {
        let mut peer = Peer::with_input(file, &["send", "--to"], OPEN);
        peer.say(ACCEPT).expect(&data(&[sent])).expect(CLOSE);
        peer.finish(0, "sent 1 message");
    }
    for (coding, file, cause) in [
        ("ebcdic", &latin_1[..], "is not UTF-8"),
        ("ascii", &utf_16[2..], "zero bytes"),
        ("ascii", &utf_16[..9], "damaged"),
    ] {
        let mut send = spawn(&["send", "--coding", coding, "--to=127.0.0.1:0"]);
        send.stdin.take().unwrap().write_all(file).unwrap();
        let log = String::from_utf8(send.wait_with_output().unwrap().stderr).unwrap();
        assert!(log.starts_with("error: -: ") && log.contains(cause), "{log}");
    }
}

#[test]
fn send_warns_of_an_unreadable_message_and_sends_it() {
    let mut peer = Peer::with_input(b"\r\nLHRKKZZ\r\nMVT\r\n", &["send", "--to"], OPEN);
    peer.say(ACCEPT).stream.read_to_end(&mut Vec::new()).unwrap();
    peer.finish(0, "a switch will intercept it");
}

#[test]
fn recv_does_not_acknowledge_what_it_cannot_save() {
    let dir = tempfile::tempdir().unwrap();
    let mut peer = Peer::saving_to(dir.path());
    dir.close().unwrap();
    peer.say(&data(&[MESSAGE, b" 001"]));
    assert_eq!(peer.stream.read(&mut [0]).unwrap(), 0);
    peer.finish(1, "cannot save messages");
}

#[test]
fn recv_fails_when_the_count_is_not_reached() {
    let mut peer = Peer::of(&["recv", "--count=2", "--timeout=1s", "--from"], OPEN);
    peer.say(&[ACCEPT, &data(&[MESSAGE])].concat()).expect(CLOSE);
    assert_eq!(peer.finish(1, "only 1 of 2 messages arrived"), [MESSAGE, b"\n"].concat());
}

#[test]
fn a_listening_recv_outlives_a_refused_peer_and_takes_more_messages_than_there_are_serials() {
    let mut recv =
        spawn(&["recv", "--listen=127.0.0.1:0", "--batap", "--count=1100", "--timeout=20s", "--json"]);
    let mut log = BufReader::new(recv.stderr.take().unwrap()).lines();
    let address = log.next().unwrap().unwrap().rsplit(' ').next().unwrap().to_owned();
    assert_eq!(spawn(&["send", SAMPLE, "--to", &address]).wait().unwrap().code(), Some(1));
    let mut send = spawn(&[&["send", "--batap", "--to", &address][..], &[SAMPLE; 1100]].concat());
    let output = recv.wait_with_output().unwrap();
    assert!(send.wait().unwrap().success() && output.status.success());
    let received = String::from_utf8(output.stdout).unwrap();
    assert_eq!(received.lines().filter(|line| line.contains(r#""route_to":["LHRKKZZ"]"#)).count(), 1100);
}

#[test]
fn send_takes_several_messages_from_standard_input() {
    let input = [MESSAGE, b"\n", include_bytes!("messages/sitatex.tty"), MESSAGE].concat();
    let sitatex = b"\r\n\x01QU LHRKKZZ CDGKKZZ\r\n.OSLKLZZ 140915\r\n\x02MVT\r\nZZ412/14.LNXYZ.OSL\r\n\x03";
    let mut peer = Peer::with_input(&input, &["send", "--to"], OPEN);
    peer.say(ACCEPT).expect(&[data(&[MESSAGE]), data(&[sitatex]), data(&[MESSAGE])].concat()).expect(CLOSE);
    peer.finish(0, "sent 3 messages");
}

#[test]
fn send_and_recv_speak_ebcdic() {
    const OPEN_EBCDIC: &[u8] = b"\x01\xFE\x00\x06\x06\x20";
    let text = "LHRKKZZ\n.OSLKLZZ\né[".as_bytes();
    let message = data(&[
        b"\xD3\xC8\xD9\xD2\xD2\xE9\xE9\x25\x4B\xD6\xE2\xD3\xD2\xD3\xE9\xE9\x25\x51\xBA\x40\xF0\xF0\xF1",
    ]);
    let acknowledgement = data(&[b"\xC9\xD4\xC1\xF0\xF0\xF1"]);

    let mut peer = Peer::with_input(text, &["send", "--coding=ebcdic", "--batap", "--to"], OPEN_EBCDIC);
    peer.say(ACCEPT).expect(&message).say(&acknowledgement).expect(CLOSE);
    peer.finish(0, "sent 1 message");

    let mut peer = Peer::of(&["recv", "--coding=ebcdic", "--batap", "--count=1", "--from"], OPEN_EBCDIC);
    peer.say(ACCEPT).say(&message).expect(&acknowledgement).expect(CLOSE);
    assert_eq!(peer.finish(0, ""), [text, b"\n"].concat());
}
