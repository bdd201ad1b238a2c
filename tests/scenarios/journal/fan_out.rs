//! A backlog of messages for very many links costs no more to read back than it did to write.

use super::*;

const LINKS: u16 = 300;
const MESSAGES: usize = 30;

#[test]
fn a_wide_message_is_read_back_once_for_all_its_links() {
    let address = |link: u16| format!("{link:05}ZZ");
    let link = |link| {
        let keys = format!("batap = false\nallow = ['HOST17']\npeer_hld = {link}");
        format!(
            "[[link]]\nname = 'L{link}'\n{keys}\n[[route]]\nmatch = '{}'\nlink = 'L{link}'",
            address(link)
        )
    };
    let group =
        format!("[[group]]\naddress = 'ALLKKZZ'\nmembers = {:?}", Vec::from_iter((1..=LINKS).map(address)));
    let parts = Vec::from_iter((1..=LINKS).map(link).chain([group, AA.batap("window = 50")]));
    let site = Site::loopback();
    let hub = site.start(&parts);
    hand_over(&hub, (0..MESSAGES).map(|number| message("QU ALLKKZZ", &format!("NUMBER {number}."))));
    hub.stop();

    let hub = site.start(&parts);
    let bytes_read = || {
        let counts = fs::read_to_string(format!("/proc/{}/io", hub.switch().pid())).unwrap();
        counts.lines().next().unwrap().strip_prefix("rchar: ").unwrap().parse::<usize>().unwrap()
    };
    let before = bytes_read();
    assert!(hub.get("/status")["links"][299]["oldest_seconds"].is_number());
    for link in 1..=LINKS {
        let receiver = hub.connect(BA.host);
        receiver.open(&open_with_hlds(link, 0));
        for number in 0..MESSAGES {
            let copy = receiver.payload();
            assert!(copy.starts_with(&format!("\r\n\x01QU {}\r\n", address(link))), "{copy:?}");
            assert_says(&copy, &format!("NUMBER {number}."));
        }
    }
    // The records take 220 KB. The archive's index reads the segments too.
    assert!(bytes_read() - before < 10 << 20, "{} bytes were read", bytes_read() - before);
}
