//! The demo's script: five systems that handle flight ZZ101 from New York to London, what each sends, and what each
//! must receive. The airline and its messages are made up.

#[derive(serde::Serialize)]
pub struct DemoLink {
    pub name: &'static str,
    pub batap: bool,
    /// The pattern of the addresses that are routed to the link.
    pub route: &'static str,
    pub role: &'static str,
}

pub const LINKS: [DemoLink; 5] = [
    DemoLink { name: "new-york", batap: true, route: "JFK*", role: "departure control" },
    DemoLink { name: "operations", batap: true, route: "?????ZZ", role: "the airline's control centre" },
    DemoLink { name: "reservations", batap: true, route: "HDQRMZZ", role: "the reservation host" },
    DemoLink { name: "baggage", batap: false, route: "???BSXH", role: "a handler's baggage system" },
    DemoLink { name: "london", batap: true, route: "LHR*", role: "the arrival station, down at first" },
];

// Indexes into `LINKS`.
const NEW_YORK: usize = 0;
const OPERATIONS: usize = 1;
const RESERVATIONS: usize = 2;
const BAGGAGE: usize = 3;
pub const LONDON: usize = 4;

pub const GROUP: &str = "HDQMVZZ";
pub const GROUP_MEMBERS: [&str; 2] = ["HDQOPZZ", "HDQRMZZ"];

/// One step of the demo. All its messages are sent before any is received.
pub struct DemoStep {
    pub title: &'static str,
    pub messages: &'static [DemoMessage],
    /// Indexes into `messages`, in the order in which the messages must arrive.
    pub arrival: &'static [usize],
}

pub struct DemoMessage {
    pub from: usize,
    pub priority: &'static str,
    pub to: &'static str,
    pub origin: &'static str,
    pub about: &'static str,
    pub text: &'static [&'static str],
    /// Each link that must get a copy, with the addressees of that copy.
    pub copies: &'static [(usize, &'static str)],
    pub unroutable: Option<&'static str>,
}

impl DemoMessage {
    /// The message type, such as MVT or LDM.
    pub fn kind(&self) -> &'static str {
        self.text[0]
    }

    pub fn bytes(&self) -> String {
        let Self { priority, to, origin, .. } = self;
        format!("\r\n\x01{priority} {to}\r\n.{origin}\r\n\x02{}\r\n\x03", self.text.join("\r\n"))
    }

    /// What a link must receive: the same bytes, behind a short address block if it has only some addressees.
    pub fn copy_for(&self, addressees: &str) -> String {
        if addressees == self.to {
            return self.bytes();
        }
        format!("\r\n\x01{} {addressees}\r\n.\x1F{}", self.priority, self.bytes())
    }
}

pub const STEPS: [DemoStep; 5] = [
    DemoStep {
        title: "One addressee: the message leaves byte for byte",
        messages: &[PNL, BSM],
        arrival: &[0, 1],
    },
    DemoStep {
        title: "Fan-out: one copy for each link, naming its own addressees",
        messages: &[LDM],
        arrival: &[0],
    },
    DemoStep { title: "A group address stands for its members", messages: &[DEPARTURE], arrival: &[0] },
    DemoStep {
        title: "A mistyped address is intercepted, and the rest served",
        messages: &[ESTIMATE],
        arrival: &[0],
    },
    DemoStep {
        title: "london comes up late, and gets its queue by priority",
        messages: &[CONTAINERS, TRANSFERS, ASSISTANCE, DIVERSION],
        arrival: &[3, 2, 1, 0],
    },
];

const PNL: DemoMessage = DemoMessage {
    from: RESERVATIONS,
    priority: "QK",
    to: "JFKKPZZ",
    origin: "HDQRMZZ 141830",
    about: "passenger list",
    text: &[
        "PNL",
        "ZZ101/14MAR JFK PART1",
        "-LHR001J",
        "1EXAMPLE/AMS .L/K4T7QX",
        "-LHR003Y",
        "2SAMPLE/BMR/CMRS .L/P9D2WM",
        "1SPECIMEN/DMR .L/R3H8ZC .R/WCHR HK1",
        "ENDPNL",
    ],
    copies: &[(NEW_YORK, "JFKKPZZ")],
    unroutable: None,
};

const BSM: DemoMessage = DemoMessage {
    from: NEW_YORK,
    priority: "QU",
    to: "JFKBSXH",
    origin: "JFKKPZZ 142041",
    about: "bag checked in",
    text: &[
        "BSM",
        ".V/1LJFK",
        ".F/ZZ101/14MAR/LHR/J",
        ".N/0999482113001",
        ".S/Y/03A/C",
        ".P/EXAMPLE/A",
        "ENDBSM",
    ],
    copies: &[(BAGGAGE, "JFKBSXH")],
    unroutable: None,
};

const LDM: DemoMessage = DemoMessage {
    from: NEW_YORK,
    priority: "QU",
    to: "HDQOPZZ LHRBSXH",
    origin: "JFKKLZZ 142251",
    about: "load on board",
    text: &[
        "LDM",
        "ZZ101/14.ZZABC.J30Y232.2/9",
        "-LHR.118/104/9/2.T9140.1/2210.2/3480.3/2150.4/1120.5/180.PAX/26/205",
        "SI LHR B/4260 C/4700 M/180",
    ],
    copies: &[(OPERATIONS, "HDQOPZZ"), (BAGGAGE, "LHRBSXH")],
    unroutable: None,
};

const DEPARTURE: DemoMessage = DemoMessage {
    from: NEW_YORK,
    priority: "QU",
    to: GROUP,
    origin: "JFKKLZZ 142319",
    about: "departure",
    text: &["MVT", "ZZ101/14.ZZABC.JFK", "AD2258/2317 EA0552 LHR", "DL93/0013", "PX231"],
    copies: &[(OPERATIONS, "HDQOPZZ"), (RESERVATIONS, "HDQRMZZ")],
    unroutable: None,
};

const ESTIMATE: DemoMessage = DemoMessage {
    from: OPERATIONS,
    priority: "QU",
    to: "JFKKLZZ LRHKLXH",
    origin: "HDQOPZZ 150205",
    about: "new arrival time",
    text: &["MVT", "ZZ101/14.ZZABC.LHR", "EA0538", "SI STRONG TAILWIND"],
    copies: &[(NEW_YORK, "JFKKLZZ")],
    unroutable: Some("LRHKLXH"),
};

const CONTAINERS: DemoMessage = DemoMessage {
    from: NEW_YORK,
    priority: "QD",
    to: "LHRKLZZ",
    origin: "JFKKLZZ 150210",
    about: "containers",
    text: &["UCM", "ZZ101/14MAR.ZZABC.JFK", "OUT", ".AKE10432ZZ/LHR/B.AKE10877ZZ/LHR/B.PMC20119ZZ/LHR/C"],
    copies: &[(LONDON, "LHRKLZZ")],
    unroutable: None,
};

const TRANSFERS: DemoMessage = DemoMessage {
    priority: "QK",
    about: "transfers",
    text: &["PTM", "ZZ101/14MAR JFKLHR PART1", "ZZ412/15 FRA 2Y 3B SAMPLE/B/C", "ENDPTM"],
    ..CONTAINERS
};

const ASSISTANCE: DemoMessage = DemoMessage {
    priority: "QU",
    about: "wheelchair needed",
    text: &[
        "PSM",
        "ZZ101/14MAR JFK PART1",
        "-LHR 1PAX/1SSR",
        "WCHR 000J 001Y",
        "1SPECIMEN/DMR 21C",
        "ENDPSM",
    ],
    ..CONTAINERS
};

const DIVERSION: DemoMessage = DemoMessage {
    from: OPERATIONS,
    priority: "QS",
    origin: "HDQOPZZ 150412",
    about: "medical diversion",
    text: &["DIV", "ZZ101/14.ZZABC.LHR", "EA0447 SNN", "PX231", "SI MEDICAL EMERGENCY ON BOARD"],
    ..CONTAINERS
};
