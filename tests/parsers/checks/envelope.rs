//! Whatever envelope is read, its copy is canonical and keeps the text, the origin and the share.

use matip_switch::wire::envelope::{self, Envelope};

pub fn seeds() -> Vec<Vec<u8>> {
    let forms = [
        "\r\n\x01QU LHRKKBA\r\n.JFKKKAA 251200\r\n\x02MVT\r\nZZ412/14\r\n\x03",
        "\r\n\x01QN LHRKKBA\r\n.\x1F\r\n\x01QN CDGKKAF\r\nFRAKKLHX\r\n.JFKKKAA QQ/251200\r\n\x02PDM\r\nLDM\r\n\x03\r\n",
        "ZCZC LHA042 251200\nqu lhrkkba\n.\nqu cdgkkaf lhrkkba\n.jfkkkaa\nCOR\n.L/A\nNNNN\n",
        "LHRKKBA CDGKK HKGKKCX\r\r\n.JFKKKAA 25\r\r\nTromsø",
    ];
    forms.map(Vec::from).into()
}

pub fn check(message: &[u8]) {
    let mut out = Vec::new();
    let Ok(original) = Envelope::parse(message) else {
        assert!(envelope::rewrite(message, &[], true, &mut out).is_err() && out.is_empty());
        return;
    };
    let share = [original.routing_block().addresses().last().expect("an envelope has an addressee")];
    for short_blocks in [false, true] {
        out.clear();
        envelope::rewrite(message, &share, short_blocks, &mut out).unwrap();
        let copy = Envelope::parse(&out).unwrap();
        assert_eq!((copy.text(), copy.origin()), (original.text(), original.origin()));
        assert_eq!(copy.priority_code().is_some(), original.priority_code().is_some());
        assert!(copy.is_canonical() || copy.short_block().is_some());
        assert!(!short_blocks || copy.routing_block().addresses().all(|address| address == share[0]));

        envelope::mark_possible_duplicate(&mut out);
        let mark: &[u8] = if original.is_possible_duplicate() { b"" } else { b"PDM\r\n" };
        assert_eq!(Envelope::parse(&out).unwrap().text(), [mark, original.text()].concat());
    }
}
