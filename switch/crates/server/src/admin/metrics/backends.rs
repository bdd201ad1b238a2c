//! The metrics that the network backends count. Each has the same name as its counter in a report.

use matip_net::xdp::program::Verdicts;
use prometheus_client::metrics::MetricType::{self, Counter, Gauge};

use super::Metric;

/// A metric's name, type and meaning.
type Definition = (&'static str, MetricType, &'static str);

const UDP: [Definition; 6] = [
    ("datagrams_received", Counter, "Datagrams received, through the rings and sockets together."),
    ("datagrams_sent", Counter, "Datagrams sent, through the rings and sockets together."),
    ("datagrams_sent_by_socket", Counter, "Datagrams sent through a kernel socket."),
    ("datagrams_malformed", Counter, "Datagrams dropped because they were not whole packets."),
    ("datagrams_dropped", Counter, "Datagrams dropped for lack of room, or of a listener to answer them."),
    ("pairs", Gauge, "Pairs of local and remote address and port tracked now."),
];

const INTERFACE: [Definition; 27] = [
    ("frames_received", Counter, "Ethernet frames received through the rings."),
    ("bytes_received", Counter, "Bytes received through the rings."),
    ("frames_sent", Counter, "Ethernet frames sent through the rings."),
    ("bytes_sent", Counter, "Bytes sent through the rings."),
    ("frames_handed_over", Counter, "Frames passed on to the worker that owns their connection."),
    ("frames_missed", Counter, "Frames that the XDP program redirected and no worker received."),
    ("frames_on_backup", Counter, "Frames dropped for arriving on a member that its bond does not use."),
    ("frames_malformed", Counter, "Frames dropped as malformed."),
    ("bad_checksums", Counter, "Frames dropped for a bad checksum."),
    ("datagrams_overrun", Counter, "Datagrams dropped because their worker had too many waiting."),
    ("stray_segments", Counter, "Segments that belonged to no connection."),
    ("half_open", Gauge, "Unfinished handshakes. Expired ones count until the next SYN."),
    ("handshakes_dropped", Counter, "Handshakes that the peer did not complete in time."),
    (
        "syn_cookies_sent",
        Counter,
        "SYNs answered with a cookie, because too many handshakes were unfinished.",
    ),
    ("syn_cookies_accepted", Counter, "Connections that a cookie has opened."),
    ("buffer_bytes", Gauge, "What the connections' send and receive buffers take now."),
    ("segments_retransmitted", Counter, "Segments sent again, for any reason."),
    ("retransmission_timeouts", Counter, "Times that a retransmission timer ran out."),
    ("too_big_reports", Counter, "Times that an ICMP report lowered a connection's segment size."),
    ("black_holes", Counter, "Times that missing ACKs lowered a connection's segment size."),
    ("rx_ring_waiting", Gauge, "Buffers that wait in the receive rings now."),
    ("rx_ring_full", Counter, "Frames that the kernel dropped because a receive ring was full."),
    ("rx_dropped", Counter, "Frames that the kernel could not hand over for another reason."),
    ("fill_ring_empty", Counter, "Times that the kernel found no free frame to receive into."),
    ("frames_leaked", Gauge, "Frames that neither we nor the kernel hold. Above 0 is a bug."),
    ("invalid_descriptors", Counter, "Descriptors that the kernel refused. Anything but 0 is a bug."),
    ("queues_busy_polled", Gauge, "Queues on which `busy_poll` reaches the driver."),
];

pub fn udp() -> Vec<Metric> {
    let metric = |(name, kind, meaning): Definition| {
        Metric::new(kind, &format!("udp_{name}"), &[], meaning, move |series| {
            series.sample.report.udp.get(name).into_iter().for_each(|&count| series.add(&[], count));
        })
    };
    UDP.into_iter().map(metric).collect()
}

pub fn interfaces() -> Vec<Metric> {
    let metric = |(name, kind, meaning): Definition| {
        Metric::new(kind, &format!("interface_{name}"), &["interface"], meaning, move |series| {
            for it in &series.sample.report.interfaces {
                it.counters.get(name).into_iter().for_each(|&count| series.add(&[&it.name], count));
            }
        })
    };
    let meaning = "Frames by the XDP program's verdict: `passed`, `redirected`, `denied`, `limited`, `malformed` or \
                   `no_socket`.";
    let verdicts = Metric::new(Counter, "interface_verdicts", &["interface", "verdict"], meaning, |series| {
        for it in &series.sample.report.interfaces {
            let Verdicts { passed, redirected, denied, limited, malformed, no_socket } = it.verdicts;
            let names = ["passed", "redirected", "denied", "limited", "malformed", "no_socket"];
            let counts = [passed, redirected, denied, limited, malformed, no_socket];
            names.into_iter().zip(counts).for_each(|(name, count)| series.add(&[&it.name, name], count));
        }
    });
    INTERFACE.into_iter().map(metric).chain([verdicts]).collect()
}
