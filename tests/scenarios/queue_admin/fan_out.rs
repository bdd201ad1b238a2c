//! An operator's command reads a message with very many links about once, and not once for each link.

use super::*;

const LINKS: usize = 2000;
const MESSAGES: usize = 20;

/// How many bytes the switch reads from its files during `work`.
fn bytes_read(hub: &Hub, work: impl FnOnce()) -> usize {
    let so_far = || {
        let counts = std::fs::read_to_string(format!("/proc/{}/io", hub.switch().pid())).unwrap();
        counts.lines().find_map(|line| line.strip_prefix("rchar: ")?.parse::<usize>().ok()).unwrap()
    };
    let before = so_far();
    work();
    so_far() - before
}

#[test]
fn a_record_is_not_read_once_for_each_link() {
    let mut site = Site::loopback();
    site.journal = "segment_size = '16MiB'";
    let members = Vec::from_iter((0..LINKS).map(|number| format!("L{number:04}ZZ")));
    let link = |name| {
        format!(
            "[[link]]\nname = '{name}'\nbatap = true\nallow = ['HOST20']\npeer_hld = '{}'\n[[route]]\nmatch = '{name}'\nlink = '{name}'",
            &(name as &String)[1..5]
        )
    };
    let group = format!("[[group]]\naddress = 'HDQGPZZ'\nmembers = {members:?}");
    let hub = site.start(&[links(), members.iter().map(link).collect(), vec![group]].concat());
    hand_over(&hub, (0..MESSAGES).map(|number| message("QU HDQGPZZ", &format!("NUMBER {number}"))));
    let id = first_id(&hub, "/queue?limit=1");
    let deliveries = |messages| [messages * LINKS, messages * LINKS, 0].map(|count| count as u64);

    // A delivery takes 24 bytes of its record. Reading a record once for each link would read 2,000 times the backlog.
    let backlog = MESSAGES * LINKS * 24;
    let expect_cheap = |what: &str, work: &dyn Fn()| {
        let read = bytes_read(&hub, work);
        println!("{what} read {read} bytes of a backlog of {backlog}");
        assert!(read < 10 * backlog, "{what} read {read} bytes of a backlog of {backlog}");
    };
    expect_cheap("show", &|| {
        assert_eq!(hub.get(&format!("/queue/{id}"))["entries"].as_array().unwrap().len(), LINKS)
    });
    expect_cheap("a search", &|| assert_eq!(column(&hub, "/queue?text=ABSENT", "id"), json!([])));
    expect_cheap("a list", &|| {
        assert_eq!(column(&hub, "/queue?addressee=L1999ZZ", "link"), json!(vec!["L1999ZZ"; MESSAGES]))
    });
    expect_cheap("a move", &|| assert_eq!(counts(&hub, &format!("queue move {id} --to BA")), deliveries(1)));
    expect_cheap("a purge", &|| assert_eq!(counts(&hub, "queue purge --all"), deliveries(MESSAGES)));
}
