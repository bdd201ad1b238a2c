//! Every form of envelope that real traffic has, on the wire, and the canonical bytes that leave for it.

use crate::harness::*;

on_both_backends!(every_sample_leaves_in_canonical_form, every_variation_leaves_in_canonical_form);

fn packet(payload: &[u8]) -> Vec<u8> {
    [&b"\x01\x00"[..], &(4 + payload.len() as u16).to_be_bytes(), payload].concat()
}

fn links() -> [String; 3] {
    [AA.plain(""), BA.plain(""), "[[route]]\nmatch = '*'\nlink = 'BA'".into()]
}

fn every_sample_leaves_in_canonical_form(site: Site) {
    let hub = site.start(&links());
    let (sender, receiver) = (hub.plain(AA), hub.plain(BA));
    let send = |name: &str| {
        let path = format!("{}/../tests/messages/{name}.tty", env!("CARGO_MANIFEST_DIR"));
        sender.send(&packet(&std::fs::read(path).unwrap()));
    };
    send("no-origin");
    for (name, expected) in [
        ("canonical", &b"QU LHRKKZZ\r\n.OSLKLZZ 140915\r\n\x02MVT\r\nZZ412/14.LNXYZ.OSL\r\nAD0902/0914 EA1108 LHR"[..]),
        ("line-end-after-etx", b"QD LHRKKZZ\r\n.OSLKL7Z 140915/OPSA\r\n\x02LDM\r\nZZ412/14.LNXYZ.Y180.2/4"),
        ("national-characters", b"QU LHRKKZZ\r\n.OSLKLZZ\r\n\x02SI \x8f\x90\x88\x82\x85\x92"),
        ("no-priority", b"LHRKPZZ\r\n.OSLRMZZ 140600\r\n\x02PNL\nZZ412/14JAN OSL PART1\n-LHR001Y\n1TEST/ONE\n.L/AAAAAA\nENDPNL"),
        ("nothing-before-soh", b"QU AMS05XH\r\n.OSLKLZZ QQ/140915\r\n\x02FSU\n999-00000011OSLAMS/T1K4"),
        ("one-bad-address", b"QU LHRKKZZ\r\n.OSLKLZZ 140915\r\n\x02MVT"),
        ("short-block-typed", b"QU LHRKKZZ\r\n.\x1F\r\n\x01QU CDGKKZZ LHRKKZZ\r\n.OSLKLZZ 149999\r\n\x02DIV\nZZ412/14.LNXYZ.LHR"),
        ("short-block", b"QN LHRKKZZ\r\n.\x1F\r\n\x01QN CDGKKZZ FRAKKZZ\r\n.OSLKLZZ 140915\r\n\x02MVT\r\nZZ412/14.LNXYZ.OSL"),
        ("typed-lower-case", b"QU LHRKKZZ CDGKKZZ\r\n.OSLKLZZ 140915\r\n\x02Please hold ZZ412"),
        ("wrapped-addresses", b"QK LHRKKZZ CDGKKZZ FRAKKZZ LHRKKZZ\r\n.OSLRMZZZ 14060\r\n\x02PDM\r\nADL\r\nZZ412/14JAN OSL PART1\r\nENDADL"),
    ] {
        send(name);
        receiver.expect(&packet(&[b"\r\n\x01", expected, b"\r\n\x03"].concat()));
    }
    hub.expect_count("intercepted", 2);
}

fn every_variation_leaves_in_canonical_form(site: Site) {
    let hub = site.start(&links());
    let (sender, receiver) = (hub.plain(AA), hub.plain(BA));
    for form in [
        "QU LHRKKBA\r\n.JFKKKAA 251200\r\nMVT",
        "\x01QU LHRKKBA\r\n.JFKKKAA 251200\r\nMVT\r\n",
        "QU LHRKKBA\r\n.JFKKKAA 251200\r\n\x02MVT",
        "QU LHRKKBA\r\n.JFKKKAA 251200\r\nMVT\x03",
        "\n\x01QU LHRKKBA\r.JFKKKAA 251200\r\r\n\x02MVT\n\x03\r\n\r\n",
        "ZCZC LHA042 251200\r\n\x01QU LHRKKBA\r\n.JFKKKAA 251200\r\n\x02MVT\r\n\x03\r\nNNNN\r\n",
        "zczc lha042\nqu lhrkkba\n.jfkkkaa 251200\nMVT\nnnnn\n",
        "\r\n\r\n  QU   LHRKKBA \r\n\r\n .JFKKKAA  251200 \r\nMVT\r\n",
        "QU LHRKKBA\n.  \nQU LHRKKBA\n.JFKKKAA 251200\nMVT",
        "\r\n\x01QU LHRKKBA\r\n.\x1F\r\n\x01QU ATLKKDL\r\n.\x1F\r\n\x01QU LHRKKBA\r\n.JFKKKAA 251200\r\n\x02MVT\r\n\x03",
    ] {
        sender.send_data(form);
        receiver.expect_data("\r\n\x01QU LHRKKBA\r\n.JFKKKAA 251200\r\n\x02MVT\r\n\x03");
    }
}
