//! The parts of benches/compare that need no server: the NATS client, against bytes written out by hand, and the
//! rewriting of the page.

#[path = "../benches/compare/nats/protocol.rs"]
mod protocol;

use anyhow::Result;
use matip_lab::bench::protocol::{Protocol, ProtocolEvent};
use matip_lab::report::markdown;

use self::protocol::Client;

/// Returns the client's events and its replies when `input` arrives in pieces of `step` bytes.
fn feed(client: &mut Client, input: &[u8], step: usize) -> Result<(Vec<String>, Vec<u8>)> {
    let (mut events, mut out, mut buffer) = (Vec::new(), Vec::new(), Vec::new());
    for piece in input.chunks(step) {
        buffer.extend_from_slice(piece);
        while let Some((event, length)) = client.read(&buffer, &mut out)? {
            match event {
                ProtocolEvent::Opened => events.push("opened".to_owned()),
                ProtocolEvent::Message(text) | ProtocolEvent::Marked(text) => {
                    events.push(String::from_utf8(text.to_vec())?)
                }
                ProtocolEvent::Accepted(count) => events.push(format!("accepted {count}")),
                ProtocolEvent::Nothing => {}
            }
            buffer.drain(..length);
        }
    }
    Ok((events, out))
}

#[test]
fn a_session_subscribes_to_its_own_subject_and_publishes_to_its_partners() {
    for (window, expected) in [
        (None, "SUB m.6 1\r\nPING\r\nPUB m.7 5\r\nhello\r\n"),
        (Some(1), "SUB m.6 1\r\nSUB r.6 2\r\nPING\r\nPUB m.7 r.6 5\r\nhello\r\n"),
    ] {
        let (mut client, mut out) = (Client::new(6, 5, window), Vec::new());
        client.open(&mut out);
        client.send(b"hello", &mut out);
        let connect = "CONNECT {\"verbose\":false,\"pedantic\":false}\r\n";
        assert_eq!(String::from_utf8(out).unwrap(), [connect, expected].concat());
        assert_eq!((client.acknowledges(), client.may_send()), (window.is_some(), window.is_none()));
    }
}

#[test]
fn a_conversation_reads_the_same_wherever_it_is_cut() {
    let input = b"INFO {\"max_payload\":1048576} \r\nPONG\r\nMSG m.6 1 8\r\n\r\nPING\r\n\r\nPING\r\n\
        MSG m.6 1 r.7 2\r\nhi\r\nMSG r.6 2 23\r\n{\"stream\":\"B\", \"seq\":1}\r\n";
    for step in 1..=input.len() {
        let mut client = Client::new(6, 2, Some(1));
        client.send(b"ho", &mut Vec::new());
        let (events, out) = feed(&mut client, input, step).unwrap();
        assert_eq!(events, ["opened", "\r\nPING\r\n", "hi", "accepted 1"], "in pieces of {step}");
        assert_eq!(out, b"PONG\r\n");
        assert!(client.may_send());
    }
}

#[test]
fn refusals_and_nonsense_end_the_run() {
    for (input, cause) in [
        ("-ERR 'Slow Consumer'\r\n", "Slow Consumer"),
        ("MSG r.6 2 22\r\n{\"error\":{\"code\":503}}\r\n", "refused"),
        ("MSG r.6 2 14\r\n{\"stream\":\"B\"}\r\n", "more than was sent"),
        ("MSG m.6 1 2\r\nhello\r\n", "another size"),
        ("MSG m.6 3 2\r\nhi\r\n", "MSG m.6 3 2"),
        ("MSG m.6 1\r\n", "MSG m.6 1"),
        ("MSG m.6 1 18446744073709551615\r\n", "MSG m.6 1 1844"),
        (&"x".repeat(5000), "a line of over"),
    ] {
        let error = feed(&mut Client::new(6, 2, Some(1)), input.as_bytes(), 7).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn only_the_named_section_of_a_page_is_rewritten() {
    let table = markdown::table(["Subject", "µs"], 1, [["xdp".to_owned(), "12.5".to_owned()]]);
    let page = "Prose.\n<!-- begin a -->\nold\n<!-- end a -->\n<!-- begin b -->kept<!-- end b -->\n";
    let expected = "Prose.\n<!-- begin a -->\n\n| Subject |   µs |\n|---------|-----:|\n| xdp     | 12.5 |\n\n\
        <!-- end a -->\n<!-- begin b -->kept<!-- end b -->\n";
    assert_eq!(markdown::fill(page, "a", &table).unwrap(), expected);
    assert_eq!(markdown::fill(expected, "a", &table).unwrap(), expected);
    assert!(markdown::fill(page, "c", "").is_err());
    assert!(markdown::fill("<!-- end a --><!-- begin a -->", "a", "").is_err());
}
