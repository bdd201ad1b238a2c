//! The parts of benches/compare that need no server: the NATS client, against bytes written out by hand, the
//! verdicts, and the rewriting of the page.

#[path = "../benches/compare/nats/protocol.rs"]
mod protocol;
#[path = "../benches/compare/nats/subjects.rs"]
mod subjects;
#[path = "../benches/compare/verdict.rs"]
mod verdict;

use anyhow::Result;
use matip_lab::bench::hub::mix::{LINKS, Mix};
use matip_lab::bench::protocol::{Protocol, ProtocolEvent};
use matip_lab::bench::workload::{Preset, Workload};
use matip_lab::report::markdown;

use self::protocol::Client;
use self::verdict::{Estimate, Verdict};

/// Session 6 of a workload with messages of this size.
fn client(message_bytes: usize, window: Option<u32>) -> Client {
    Client::new(6, &subjects::assign(&Workload { message_bytes, ..Workload::uniform(8, 1) })[6], window)
}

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
        let (mut client, mut out) = (client(5, window), Vec::new());
        client.open(&mut out);
        client.send(b"hello", &mut out);
        let connect = "CONNECT {\"verbose\":false,\"pedantic\":false}\r\n";
        assert_eq!(String::from_utf8(out).unwrap(), [connect, expected].concat());
        assert_eq!((client.acknowledges(), client.may_send()), (window.is_some(), window.is_none()));
    }
}

#[test]
fn a_hub_message_is_published_once_and_exactly_its_receivers_subscribe() {
    let (sessions, mix) = (subjects::assign(&Preset::Hub.into()), Mix::new(0..LINKS, 0));
    for sender in [0, 3, 199] {
        for (sequence, (subject, size)) in (0..).zip(&sessions[sender as usize].published) {
            let message = mix.message(sender, sequence);
            let mut receivers = Vec::from_iter(message.deliveries().iter().map(|it| usize::from(it.link)));
            receivers.sort_unstable();
            assert!(
                (0..sessions.len()).filter(|&it| sessions[it].subscribed.contains(subject)).eq(receivers)
            );
            assert_eq!(*size, message.sent().size());
        }
    }
}

#[test]
fn a_verdict_inside_the_noise_is_neither_held_nor_missed() {
    let theirs = [10.0, 20.0, 10.0, 20.0, 10.0, 20.0, 10.0, 20.0, 10.0];
    let ours = [5.0, 40.0, 21.0, 44.0, 23.0, 48.0, 25.0, 52.0, 90.0];
    let ratio = Estimate::ratio(&ours, &theirs);
    assert_eq!(ratio, Estimate { value: 4.0, range: Some([0.5, 9.0]), interval: Some([2.0, 2.6]) });
    let verdicts = [2.0, 2.1, 3.0, 4.1].map(|least| ratio.verdict(least..=f64::INFINITY).to_string());
    assert_eq!(verdicts, ["held", "within noise", "within noise", "MISSED"]);

    assert_eq!(Estimate::median([3.0, 1.0, 2.0, 5.0, 4.0]).interval, Some([1.0, 5.0]));
    assert_eq!(Estimate::median([9.0; 4]).verdict(1.0..=f64::INFINITY), Verdict::TooFewRepeats);
    let verdicts = [900.0, 995.0, 1100.0].map(|count| Estimate::count(count).verdict(0.0..=1000.0));
    assert_eq!(verdicts, [Verdict::Held, Verdict::WithinNoise, Verdict::Missed]);
    assert_eq!(Estimate::difference(7000.0, 4000.0).interval, Some([2780.0, 3220.0]));
}

#[test]
fn a_conversation_reads_the_same_wherever_it_is_cut() {
    let input = b"INFO {\"max_payload\":1048576} \r\nPONG\r\nMSG m.6 1 8\r\n\r\nPING\r\n\r\nPING\r\n\
        MSG m.6 1 r.7 2\r\nhi\r\nMSG r.6 2 23\r\n{\"stream\":\"B\", \"seq\":1}\r\n";
    for step in 1..=input.len() {
        let mut client = client(2, Some(1));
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
        ("MSG x.6 3 2\r\nhi\r\n", "MSG x.6 3 2"),
        ("MSG m.6 1\r\n", "MSG m.6 1"),
        ("MSG m.6 1 18446744073709551615\r\n", "MSG m.6 1 1844"),
        (&"x".repeat(5000), "a line of over"),
    ] {
        let error = feed(&mut client(2, Some(1)), input.as_bytes(), 7).unwrap_err().to_string();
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
