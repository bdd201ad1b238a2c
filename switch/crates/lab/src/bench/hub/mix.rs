//! The traffic of the `hub` workload: what each link sends, who is to get it, and with which bytes.
//!
//! Each link repeats [`PERIOD`] seeded templates, and a [`Label`] at the end of the text makes each message unique. The
//! expected bytes are put together here from the rules in docs/protocol.md, without the switch's own parser or writer.

use std::fmt::Write;
use std::ops::{Range, RangeInclusive};

use fastrand::Rng;
use matip_wire::Priority;

/// The links are named `s0`, `s1` and so on. Each has BATAP with this window.
pub const LINKS: u32 = 200;
pub const WINDOW: u32 = 7;
pub const ROUTES: u32 = 10_000;
/// A link's messages repeat after this many, but for their labels.
pub const PERIOD: u32 = 64;
/// The fewest links among which a mix can be drawn.
pub const MIN_LINKS: u32 = 10;

/// The tables give each choice with its chance in percent.
const SIZES: [(u32, RangeInclusive<usize>); 5] =
    [(24, 100..=199), (33, 200..=399), (23, 400..=799), (14, 800..=1599), (6, 1600..=3800)];
const ADDRESSEES: [(u32, usize); 8] = [(25, 1), (22, 2), (19, 3), (13, 4), (9, 5), (6, 6), (3, 7), (3, 8)];
const CODES: [(u32, (&str, Priority)); 8] = [
    (1, ("QS", Priority::Emergency)),
    (1, ("QC", Priority::Emergency)),
    (1, ("SS", Priority::Emergency)),
    (25, ("QU", Priority::Urgent)),
    (3, ("QX", Priority::Urgent)),
    (48, ("QK", Priority::Normal)),
    (6, ("QN", Priority::Normal)),
    (15, ("QD", Priority::Deferred)),
];
const TYPES: [(u32, &str); 7] =
    [(30, "MVT"), (25, "BSM"), (15, "AVS"), (12, "LDM"), (9, "PNL"), (8, "FWB"), (1, COPIED_TYPE)];
const UNTIDY_PERCENT: u32 = 10;
/// How often an addressee is on the same link as the one before it.
const SAME_LINK_PERCENT: u32 = 10;
const WILDCARD_PERCENT: u32 = 20;
const DOUBLE_SIGNATURE_PERCENT: u32 = 5;

/// A link gets 1.5% of the messages on average. With much more, its window alone would set the pace of the whole hub. So
/// the copy rule and the group each take 1%.
const COPIED_TYPE: &str = "ASM";
const COPY_LINK: u32 = 0;
const GROUP_PERCENT: u32 = 1;
const GROUP: &str = "HDQGPZZ";
/// Each of these links has one member of the group.
const GROUP_LINKS: Range<u32> = 1..5;

/// Each link also has two routes with wildcards.
const EXACT_ROUTES: u32 = ROUTES / LINKS - 2;
const DEPARTMENTS: [&str; 8] = ["KK", "KL", "KP", "RM", "OP", "FF", "LL", "K1"];

/// What stands before and after the text. `<P>` is the priority code, `<A>` the addressees and `<O>` the origin with its
/// identity. The same in lower case stand for themselves in lower case.
type Form = (&'static str, &'static str);

const CANONICAL: Form = ("\r\n\x01<P> <A>\r\n.<O>\r\n\x02", "\r\n\x03");
const UNTIDY: [Form; 16] = [
    ("<P> <A>\r\n.<O>\r\n", "\r\n"),
    ("<P> <A>\n.<O>\n", ""),
    ("<A>\r\n.<O>\r\n", "\r\n"),
    ("\r\n\x01<P> <A>\r\n.<O>\r\n", "\r\n\x03"),
    ("\n\x01<P> <A>\r\n.<O>\n\x02", "\n\x03"),
    ("\x01<P> <A>\r\n.<O>\r\n\x02", "\r\n\x03"),
    (CANONICAL.0, "\r\n\x03\r\n"),
    (CANONICAL.0, "\x03"),
    ("ZCZC LHA042 251200\r\n<P> <A>\r\n.<O>\r\n", "\r\nNNNN\r\n"),
    ("\x01ZCZC LHA042 251200\r\n<P> <A>\r\n.<O>\r\n\x02", "\r\n\x03\r\nNNNN"),
    ("ZCZC LHA042 <P> <A>\r\n.<O>\r\n", "\r\nNNNN"),
    ("From: telex\r\nSubject: relay\r\n\r\n<P> <A>\r\n.<O>\r\n", "\r\n"),
    (
        "RFH \0\0\0\x02\0\0\0\x24\0\0\x01\x11\0\0\x04\x00MQSTR   \0\0\0\0\0\0\x04\x00\r\n\x01<P> <A>\r\n.<O>\r\n\x02",
        "\r\n\x03",
    ),
    ("<P> <A> .<O>\r\n", "\r\n"),
    ("<p> <a>\n.<o>\n", "\n"),
    ("\r\n\r\n\x01<P>  <A> \r\n\r\n.<O> \r\n\x02", "\r\n\x03"),
];

/// The texts are cut from a run of such lines, in which each `#` is a random digit and each `@` a random letter.
const LINES: [&str; 8] = [
    "@@###/##.LN@@@.OSL AD####/#### EA#### LHR",
    "1@@@@@@/@@@@MR .L/@@#@@#",
    ".R/TKNE HK1 #############/1",
    ".N/##########001",
    "-LHR.##/##/#/#.T####.1/###.3/####.PAX/##/###",
    "###-########OSLLHR/T#K###.# CONSOLIDATION",
    "SI BAG ###/#### @@@ NIL",
    "Gate @## closes at ####, crew of # to follow",
];
const FILLER_BYTES: usize = 16 << 10;

/// Sixteen letters and a slash. No slash follows it in any [`Form`].
const LABEL_BYTES: usize = 17;
const NIBBLES: u64 = u64::from_ne_bytes([0x0F; 8]);
const LETTERS: u64 = u64::from_ne_bytes([b'A'; 8]);

/// Identifies a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Label {
    /// Tells one run's messages from another's.
    pub tag: u16,
    pub sender: u16,
    pub sequence: u32,
}

impl Label {
    #[inline]
    fn encode(self) -> [u8; LABEL_BYTES] {
        let word = u64::from(self.tag) << 48 | u64::from(self.sender) << 32 | u64::from(self.sequence);
        let mut bytes = [b'/'; LABEL_BYTES];
        bytes[..8].copy_from_slice(&((word & NIBBLES) + LETTERS).to_le_bytes());
        bytes[8..16].copy_from_slice(&((word >> 4 & NIBBLES) + LETTERS).to_le_bytes());
        bytes
    }

    /// Reads the label of a message, as sent or as delivered. Other bytes may yield a label whose message differs.
    #[inline]
    pub fn find(message: &[u8]) -> Option<Label> {
        let end = message.iter().rposition(|&byte| byte == b'/')?;
        let (rest, high) = message[..end].split_last_chunk()?;
        let nibbles = |letters: &[u8; 8]| u64::from_le_bytes(*letters).wrapping_sub(LETTERS) & NIBBLES;
        let word = nibbles(high) << 4 | nibbles(rest.last_chunk()?);
        Some(Label { tag: (word >> 48) as u16, sender: (word >> 32) as u16, sequence: word as u32 })
    }
}

/// The `origins` key of a link.
pub fn origins(link: u32) -> String {
    format!("origins = {:?}", wildcards(link))
}

/// The routes, the group and the copy rule, as TOML.
pub fn routing() -> String {
    let mut text = String::new();
    for link in 0..LINKS {
        for pattern in (0..EXACT_ROUTES).map(|route| exact_address(link, route)).chain(wildcards(link)) {
            let _ = write!(text, "\n[[route]]\nmatch = \"{pattern}\"\nlink = \"s{link}\"\n");
        }
    }
    let members: Vec<_> = GROUP_LINKS.map(group_member).collect();
    let _ = write!(text, "\n[[group]]\naddress = \"{GROUP}\"\nmembers = {members:?}\n");
    text + &format!("\n[[copy]]\nlink = \"s{COPY_LINK}\"\ntypes = [\"{COPIED_TYPE}\"]\n")
}

fn base_26(number: u32, digits: u32) -> String {
    (0..digits).rev().map(|place| char::from(b'A' + (number / 26u32.pow(place) % 26) as u8)).collect()
}

/// A link has a company, and a location whose name is X and the company's.
fn company(link: u32) -> String {
    base_26(link * 3, 2)
}

fn wildcards(link: u32) -> [String; 2] {
    [format!("?????{}", company(link)), format!("X{}*", company(link))]
}

/// An address that matches one of the link's [`wildcards`] and no exact route, since its department starts with W.
fn wildcard_address(link: u32, random: &mut Rng) -> String {
    let (own, department) = (company(link), random.uppercase());
    match random.bool() {
        true => format!("{}W{department}{own}", base_26(random.u32(..23 * 26 * 26), 3)),
        false => format!("X{own}W{department}{}", company(random.u32(..LINKS))),
    }
}

/// Each exact route has a location of its own, and overrides the wildcard of some company.
fn exact_address(link: u32, route: u32) -> String {
    let number = (route * LINKS + link) * 7919 % 26u32.pow(3);
    let department = DEPARTMENTS[route as usize % DEPARTMENTS.len()];
    format!("{}{department}{}", base_26(number, 3), company(number % LINKS))
}

fn group_member(link: u32) -> String {
    exact_address(link, 0)
}

/// The messages of some links, which send only to each other.
pub struct Mix {
    links: Range<u32>,
    tag: u16,
    /// [`PERIOD`] for each link.
    templates: Vec<Template>,
    deliveries: Vec<Delivery>,
    /// The pieces of all messages, so that those of one template are neighbours in the cache.
    bytes: Vec<u8>,
}

/// A part of one of the vectors of a [`Mix`].
#[derive(Clone, Copy)]
struct Span {
    start: u32,
    end: u32,
}

impl Span {
    fn append<T>(to: &mut Vec<T>, items: impl IntoIterator<Item = T>) -> Span {
        let start = to.len() as u32;
        to.extend(items);
        Span { start, end: to.len() as u32 }
    }

    #[inline]
    fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }
}

struct Template {
    /// The envelope and the text's first line, as sent and as delivered.
    head: Span,
    canonical_head: Span,
    filler: Span,
    tail: Span,
    deliveries: Span,
    priority: Priority,
}

/// The one copy of a message that a link gets, for its addressees or by the copy rule.
pub struct Delivery {
    pub link: u16,
    /// The link must get this after the sender's message that is so many earlier, which has the same priority.
    pub follows: u16,
    short_block: Span,
}

#[derive(Clone, Copy)]
pub struct Message<'a> {
    mix: &'a Mix,
    template: &'a Template,
    label: Label,
}

/// The bytes of a message, in the pieces that they are kept in.
pub struct Pieces<'a> {
    short_block: &'a [u8],
    head: &'a [u8],
    filler: &'a [u8],
    label: [u8; LABEL_BYTES],
    tail: &'a [u8],
}

impl Mix {
    /// The whole hub is `0..LINKS`. A part of it uses the group and the copy rule only if it has their links.
    pub fn new(links: Range<u32>, tag: u16) -> Mix {
        assert!(
            links.end <= LINKS && links.len() >= MIN_LINKS as usize,
            "a mix needs enough links of the hub"
        );
        let mut builder = Builder {
            mix: Mix {
                links: links.clone(),
                tag,
                templates: Vec::new(),
                deliveries: Vec::new(),
                bytes: Vec::new(),
            },
            random: Rng::with_seed(links.start.into()),
            line_starts: Vec::new(),
            load: [0; LINKS as usize],
        };
        builder.write_filler();
        links.for_each(|sender| builder.add_sender(sender));
        builder.mix
    }

    /// Panics unless `sender` is one of the mix's links.
    #[inline]
    pub fn message(&self, sender: u32, sequence: u32) -> Message<'_> {
        let template = &self.templates[((sender - self.links.start) * PERIOD + sequence % PERIOD) as usize];
        Message { mix: self, template, label: Label { tag: self.tag, sender: sender as u16, sequence } }
    }
}

impl<'a> Message<'a> {
    pub fn priority(&self) -> Priority {
        self.template.priority
    }

    /// There are 1 to 12, each for another link and none for the sender.
    #[inline]
    pub fn deliveries(&self) -> &'a [Delivery] {
        &self.mix.deliveries[self.template.deliveries.range()]
    }

    #[inline]
    pub fn sent(&self) -> Pieces<'a> {
        let [head, filler, tail] =
            [self.template.head, self.template.filler, self.template.tail].map(|span| self.bytes(span));
        Pieces { short_block: &[], head, filler, label: self.label.encode(), tail }
    }

    /// What a switch is to send for one of the [deliveries](Self::deliveries).
    #[inline]
    pub fn delivered(&self, delivery: &Delivery) -> Pieces<'a> {
        let [short_block, head] =
            [delivery.short_block, self.template.canonical_head].map(|span| self.bytes(span));
        Pieces { short_block, head, tail: CANONICAL.1.as_bytes(), ..self.sent() }
    }

    #[inline]
    fn bytes(&self, span: Span) -> &'a [u8] {
        &self.mix.bytes[span.range()]
    }
}

impl Pieces<'_> {
    #[inline]
    fn all(&self) -> [&[u8]; 5] {
        [self.short_block, self.head, self.filler, &self.label, self.tail]
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.all().iter().map(|piece| piece.len()).sum()
    }

    #[inline]
    pub fn append_to(&self, out: &mut Vec<u8>) {
        self.all().iter().for_each(|piece| out.extend_from_slice(piece));
    }

    pub fn to_vec(&self) -> Vec<u8> {
        self.all().concat()
    }

    #[inline]
    pub fn equals(&self, bytes: &[u8]) -> bool {
        self.all()
            .iter()
            .try_fold(bytes, |rest, piece| rest.strip_prefix(*piece))
            .is_some_and(<[u8]>::is_empty)
    }
}

/// Draws the templates of a [`Mix`].
struct Builder {
    mix: Mix,
    random: Rng,
    /// The offsets in the filler at which a text may start.
    line_starts: Vec<usize>,
    /// The deliveries to each link so far.
    load: [u32; LINKS as usize],
}

/// An address, and the link that its route leads to.
type Addressee = (u32, String);

impl Builder {
    fn chance(&mut self, percent: u32) -> bool {
        self.random.u32(..100) < percent
    }

    fn choose<T: Clone>(&mut self, table: &[(u32, T)]) -> T {
        let mut left = self.random.u32(..100);
        let chosen =
            table.iter().find(|(percent, _)| left.checked_sub(*percent).map(|it| left = it).is_none());
        chosen.expect("the chances add up to 100").1.clone()
    }

    fn store(&mut self, text: &str) -> Span {
        Span::append(&mut self.mix.bytes, text.bytes())
    }

    fn write_filler(&mut self) {
        let (random, bytes) = (&mut self.random, &mut self.mix.bytes);
        while bytes.len() < FILLER_BYTES {
            self.line_starts.push(bytes.len());
            bytes.extend(LINES[random.usize(..LINES.len())].bytes().map(|byte| match byte {
                b'#' => random.u8(b'0'..=b'9'),
                b'@' => random.u8(b'A'..=b'M'),
                _ => byte,
            }));
            bytes.extend(b"\r\n");
        }
        self.line_starts.retain(|start| start + SIZES[SIZES.len() - 1].1.end() <= FILLER_BYTES);
    }

    fn add_sender(&mut self, sender: u32) {
        let templates: Vec<_> = (0..PERIOD).map(|_| self.template(sender)).collect();
        // The second round sees the deliveries that precede the first ones of a period.
        let mut latest = [[0; Priority::ALL.len()]; LINKS as usize];
        for (sequence, template) in (0..).zip(templates.iter().chain(&templates)) {
            for delivery in &mut self.mix.deliveries[template.deliveries.range()] {
                let latest = &mut latest[usize::from(delivery.link)][template.priority.index()];
                delivery.follows = sequence - std::mem::replace(latest, sequence);
            }
        }
        self.mix.templates.extend(templates);
    }

    fn template(&mut self, sender: u32) -> Template {
        let is_untidy = self.chance(UNTIDY_PERCENT);
        let (form, tail) = if is_untidy { UNTIDY[self.random.usize(..UNTIDY.len())] } else { CANONICAL };
        let has_code = form.contains("<P>") || form.contains("<p>");
        let (code, priority) = if has_code { self.choose(&CODES) } else { ("", Priority::Normal) };
        let (addresses, addressees) = self.addressees(sender);
        let (origin, kind) = (self.origin(sender), self.message_type());
        let fill = |form: &str| {
            let fields = [("<P>", code), ("<A>", &addresses), ("<O>", &origin)];
            let envelope = fields.iter().fold(form.to_owned(), |text, (name, value)| {
                text.replace(name, value).replace(&name.to_lowercase(), &value.to_lowercase())
            });
            format!("{envelope}{kind}\r\n")
        };
        let soh_and_code = if has_code { format!("\r\n\x01{code} ") } else { "\r\n\x01".to_owned() };
        let canonical = fill(&CANONICAL.0.replace("\r\n\x01<P> ", &soh_and_code));
        let canonical_head = self.store(&canonical);
        let head = if is_untidy { self.store(&fill(form)) } else { canonical_head };

        let sizes = self.choose(&SIZES);
        let length = self.random.usize(sizes).saturating_sub(head.range().len() + LABEL_BYTES + tail.len());
        let start = self.line_starts[self.random.usize(..self.line_starts.len())];
        let filler = Span { start: start as u32, end: (start + length) as u32 };

        let mut blocks = short_blocks(&soh_and_code, &addresses, &addressees);
        if kind == COPIED_TYPE && sender != COPY_LINK && blocks.iter().all(|(link, _)| *link != COPY_LINK) {
            blocks.push((COPY_LINK, String::new()));
        }
        let (tail, deliveries) = (self.store(tail), self.add_deliveries(&blocks));
        Template { head, canonical_head, filler, tail, deliveries, priority }
    }

    fn add_deliveries(&mut self, blocks: &[(u32, String)]) -> Span {
        let deliveries = blocks.iter().map(|(link, block)| {
            self.load[*link as usize] += 1;
            Delivery {
                link: *link as u16,
                follows: 0,
                short_block: Span::append(&mut self.mix.bytes, block.bytes()),
            }
        });
        Span::append(&mut self.mix.deliveries, deliveries)
    }

    fn message_type(&mut self) -> &'static str {
        let kind = self.choose(&TYPES);
        if kind == COPIED_TYPE && !self.mix.links.contains(&COPY_LINK) { TYPES[0].1 } else { kind }
    }

    fn origin(&mut self, sender: u32) -> String {
        let signature = if self.chance(DOUBLE_SIGNATURE_PERCENT) { "QQ/" } else { "" };
        let (hour, minute) = (self.random.u8(..24), self.random.u8(..60));
        format!("{} {signature}14{hour:02}{minute:02}", wildcard_address(sender, &mut self.random))
    }

    /// Returns the address line, and its addressees with the group expanded. No address occurs twice.
    fn addressees(&mut self, sender: u32) -> (String, Vec<Addressee>) {
        let (count, mut line, mut all) = (self.choose(&ADDRESSEES), Vec::new(), Vec::<Addressee>::new());
        let may_use_group = self.mix.links.start <= GROUP_LINKS.start && !GROUP_LINKS.contains(&sender);
        if may_use_group && self.chance(GROUP_PERCENT) {
            line.push(GROUP.to_owned());
            all.extend(GROUP_LINKS.map(|link| (link, group_member(link))));
        }
        while line.len() < count {
            let before = all.last().map(|(link, _)| *link).filter(|_| self.chance(SAME_LINK_PERCENT));
            let link = before.unwrap_or_else(|| self.receiver());
            let address = match self.chance(WILDCARD_PERCENT) {
                true => wildcard_address(link, &mut self.random),
                false => exact_address(link, self.random.u32(..EXACT_ROUTES)),
            };
            if link != sender && all.iter().all(|(_, other)| *other != address) {
                line.push(address.clone());
                all.push((link, address));
            }
        }
        (line.join(" "), all)
    }

    /// The less loaded of two random links, which evens out what the group and the copy rule add to theirs.
    fn receiver(&mut self) -> u32 {
        let [one, other] = [(); 2].map(|()| self.random.u32(self.mix.links.clone()));
        std::cmp::min_by_key(one, other, |&link| self.load[link as usize])
    }
}

/// Each link of the `addressees` with its short block, which is empty if it would only repeat the address `line`.
fn short_blocks(soh_and_code: &str, line: &str, addressees: &[Addressee]) -> Vec<(u32, String)> {
    let mut links: Vec<_> = addressees.iter().map(|(link, _)| *link).collect();
    links.sort_unstable();
    links.dedup();
    let block = |link| {
        let own: Vec<_> = addressees.iter().filter(|it| it.0 == link).map(|it| it.1.as_str()).collect();
        let own = own.join(" ");
        (link, if own == line { String::new() } else { format!("{soh_and_code}{own}\r\n.\x1F") })
    };
    links.into_iter().map(block).collect()
}
