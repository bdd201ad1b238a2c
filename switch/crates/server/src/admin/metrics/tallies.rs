//! The part of the catalogue that the backends count, under the names that they give in a report.

use matip_net::xdp::program::Verdicts;

use super::Metric;

/// Name, kind and meaning.
type Tally = (&'static str, &'static str, &'static str);

const UDP: [Tally; 6] = [
    ("datagrams_received", "counter", "Datagrams received, through the rings and sockets together."),
    ("datagrams_sent", "counter", "Datagrams sent, through the rings and sockets together."),
    ("datagrams_sent_by_socket", "counter", "Datagrams sent that took a kernel socket."),
    ("datagrams_malformed", "counter", "Datagrams dropped for not being whole packets."),
    (
        "datagrams_dropped",
        "counter",
        "Datagrams dropped for want of room, or because no listener could answer them.",
    ),
    ("pairs", "gauge", "Pairs of addresses and ports held now."),
];

const INTERFACE: [Tally; 23] = [
    ("frames_received", "counter", "Ethernet frames received through the rings."),
    ("bytes_received", "counter", "The bytes of those frames."),
    ("frames_sent", "counter", "Ethernet frames sent through the rings."),
    ("bytes_sent", "counter", "The bytes of those frames."),
    ("frames_handed_over", "counter", "Frames that arrived on one worker's queue for another's connection."),
    (
        "frames_missed",
        "counter",
        "Frames that the program redirected and no worker received, for any reason.",
    ),
    ("frames_on_backup", "counter", "Frames dropped for arriving on a member that its bond does not use."),
    ("frames_malformed", "counter", "Frames dropped as malformed."),
    ("bad_checksums", "counter", "Frames dropped for their checksum."),
    ("datagrams_overrun", "counter", "Datagrams dropped because their worker had too many waiting."),
    ("stray_segments", "counter", "Segments that belonged to no connection."),
    (
        "half_open",
        "gauge",
        "Unfinished handshakes held now. One that is too old goes when the next SYN comes.",
    ),
    ("handshakes_dropped", "counter", "Handshakes given up, for being too slow or to make room."),
    ("retransmission_timeouts", "counter", "Segments sent again because a timer ran out."),
    ("too_big_reports", "counter", "Times that a connection shortened its segments on a router's word."),
    (
        "black_holes",
        "counter",
        "Times that a connection shortened its segments for want of an acknowledgement.",
    ),
    ("rx_ring_waiting", "gauge", "Buffers that wait in the receive rings now."),
    ("rx_ring_full", "counter", "Frames that the kernel dropped because a receive ring was full."),
    ("rx_dropped", "counter", "Frames that the kernel could not hand over for another reason."),
    ("fill_ring_empty", "counter", "Times that the kernel found no free frame to receive into."),
    ("frames_leaked", "gauge", "Frames that neither side holds. Anything but 0 is a bug."),
    ("invalid_descriptors", "counter", "Descriptors that the kernel refused. Anything but 0 is a bug."),
    ("queues_busy_polled", "gauge", "Queues on which `busy_poll` reaches the driver."),
];

pub fn udp() -> Vec<Metric> {
    let metric = |(name, kind, meaning): Tally| {
        Metric::new(kind, &format!("udp_{name}"), &[], meaning, move |series| {
            series.sample.report.udp.get(name).into_iter().for_each(|count| series.add(&[], count));
        })
    };
    UDP.into_iter().map(metric).collect()
}

pub fn interfaces() -> Vec<Metric> {
    let metric = |(name, kind, meaning): Tally| {
        Metric::new(kind, &format!("interface_{name}"), &["interface"], meaning, move |series| {
            for interface in &series.sample.report.interfaces {
                interface
                    .counters
                    .get(name)
                    .into_iter()
                    .for_each(|count| series.add(&[&interface.name], count));
            }
        })
    };
    let meaning = "Frames by the XDP program's verdict: `passed`, `redirected`, `denied`, `limited`, `malformed` or \
                   `no_socket`.";
    let verdicts =
        Metric::new("counter", "interface_verdicts", &["interface", "verdict"], meaning, |series| {
            for interface in &series.sample.report.interfaces {
                let Verdicts { passed, redirected, denied, limited, malformed, no_socket } =
                    interface.verdicts;
                let names = ["passed", "redirected", "denied", "limited", "malformed", "no_socket"];
                for (name, count) in
                    names.into_iter().zip([passed, redirected, denied, limited, malformed, no_socket])
                {
                    series.add(&[&interface.name, name], count);
                }
            }
        });
    INTERFACE.into_iter().map(metric).chain([verdicts]).collect()
}
