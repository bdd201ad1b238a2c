//! Every limit of the switch, in one place. docs/limits.md gives them as a table.

use std::time::Duration;

/// `xdp` listeners on one interface.
pub const MAX_XDP_LISTENERS: usize = 1024;
/// Allowed source prefixes on one interface.
pub const MAX_XDP_PREFIXES: usize = 262_144;
/// Addresses dialled through one interface.
pub const MAX_XDP_DIALLED: usize = 65_536;
/// Receive queues of one interface.
pub const MAX_XDP_QUEUES: usize = 1024;
/// NICs in a bond that `xdp` listeners are on.
pub const MAX_BOND_MEMBERS: usize = 8;
/// Allowed prefixes whose routes tell which interfaces a kernel listener on every address depends on. Of more, an
/// even sample is taken.
pub const WATCHED_PREFIXES: usize = 4096;
/// The fewest slots in an AF_XDP ring.
pub const MIN_RING_SIZE: u32 = 64;
/// The most slots in an AF_XDP ring.
pub const MAX_RING_SIZE: u32 = 32_768;
/// The receive window of a connection on the xdp backend.
pub const TCP_WINDOW_BYTES: std::ops::RangeInclusive<u64> = (4 << 10)..=(4 << 20);

/// The size of a configuration file. 100,000 routes take about 5 MiB.
pub const MAX_CONFIG_BYTES: u64 = 64 << 20;
/// The size of a file of messages for `send` or `decode`.
pub const MAX_MESSAGE_FILE_BYTES: u64 = 1 << 30;
/// The length of the name of a link, a listener or an interface.
pub const MAX_NAME_BYTES: usize = 128;
/// Any time in the configuration, so that adding it to a clock cannot overflow: a hundred years.
pub const MAX_PERIOD: Duration = Duration::from_secs(100 * 31_557_600);
/// The highest CPU number that an affinity mask holds.
pub const MAX_CORE: usize = 1023;
/// Parallel sessions of one link.
pub const MAX_SESSIONS_PER_LINK: u16 = 4096;
/// `memory_limit` must hold the longest message.
pub const MIN_MEMORY_LIMIT: u64 = 64 << 10;
/// The size of a journal segment.
pub const SEGMENT_BYTES: std::ops::RangeInclusive<u64> = (256 << 10)..=(1 << 30);
/// The nodes of a cluster.
pub const CLUSTER_MEMBERS: std::ops::RangeInclusive<usize> = 2..=7;
/// A cluster's `lease`.
pub const CLUSTER_LEASE: std::ops::RangeInclusive<Duration> =
    Duration::from_millis(200)..=Duration::from_secs(60);
/// Connections from other nodes, and as many again that have not yet shown the key.
pub const CLUSTER_CONNECTIONS: usize = 64;
/// How long a leader goes on with an interface that cannot serve, if another node is better off.
pub const CARRIER_LOSS: Duration = Duration::from_secs(5);
/// One request between nodes.
pub const CLUSTER_FRAME_BYTES: usize = 16 << 20;
/// The newest entries of the replicated log, which a node keeps in memory too.
pub const CLUSTER_CACHE_BYTES: usize = 16 << 20;
/// Messages that the client holds for a caller that is busy sending.
pub const MAX_CLIENT_INBOX: usize = 4096;
/// Sessions of a benchmark.
pub const MAX_BENCH_SESSIONS: u32 = 32_768;
/// The window of each, which is the most that BATAP can number.
pub const MAX_BENCH_WINDOW: u32 = 999;
/// Messages a second that a plan is made for, growth included.
pub const MAX_PLANNED_RATE: u64 = 1_000_000_000;
/// An outage in a plan, and the time allowed for its drain.
pub const MAX_PLANNED_OUTAGE: Duration = Duration::from_secs(30 * 86_400);
/// Addressees of a benchmark's message.
pub const MAX_BENCH_FAN_OUT: u32 = 32;
/// Routes of a benchmark.
pub const MAX_BENCH_ROUTES: u32 = 1_000_000;
/// Values in a sweep.
pub const MAX_SWEEP_VALUES: usize = 100;
/// Links of a traffic profile.
pub const MAX_PROFILE_LINKS: u32 = 1000;
/// Sessions of all those links together.
pub const MAX_PROFILE_SESSIONS: u32 = 4096;
/// A round trip in a profile, or a peer's time to acknowledge.
pub const MAX_PROFILE_DELAY: Duration = Duration::from_secs(10);
/// Kinds of message in a profile.
pub const MAX_PROFILE_KINDS: usize = 256;
/// The size of one.
pub const PROFILE_MESSAGE_BYTES: std::ops::RangeInclusive<u64> = 30..=(63 << 10);
/// Steps in a profile's curve: one a minute.
pub const MAX_PROFILE_STEPS: usize = 1440;
/// Events in a profile's day, counting each time that a burst recurs.
pub const MAX_PROFILE_EVENTS: usize = 1000;
/// Messages that one play of a profile offers, so that their numbers fit 32 bits.
pub const MAX_PLAYED_MESSAGES: u64 = 2_000_000_000;
/// The length of a play.
pub const MAX_PLAY: Duration = Duration::from_secs(86_400);

/// Workers, so that a set of them fits a word.
pub const WORKERS: usize = 64;
/// Batches, or bags of notes, on their way to one thread.
pub const MAILBOX_BATCHES: usize = 1024;
/// What a worker takes in before it waits for the log to commit some of it.
pub const UNCOMMITTED_BYTES: usize = 2 << 20;
/// The records that the messages of one packet may make, with their groups. Beyond that, it is intercepted whole.
pub const PACKET_RECORD_BYTES: usize = 4 << 20;
/// Events on their way to the log. More are counted and left out.
pub const UNLOGGED_EVENTS: usize = 4096;
/// Log lines about one kind of event.
pub const LOG_LINES_PER_SECOND: u32 = 100;

/// What a session without BATAP has sent and the peer's TCP has not acknowledged. A message of higher
/// priority waits behind no more than this.
pub const IN_FLIGHT_BYTES: usize = 128 << 10;
/// The same with BATAP, where the window is usually reached first.
pub const IN_FLIGHT_BYTES_BATAP: usize = 4 << 20;
/// Replies that a peer leaves unread before it is no longer read itself.
pub const UNSENT_REPLY_BYTES: usize = 32 << 10;
/// BATAP messages that a session holds while it is pushed back: the widest window, and three repeats of each. All
/// sessions together hold at most half of `memory_limit`.
pub const HELD_MESSAGES: usize = 4 * 999;
/// The part of a queue that is kept in memory. The rest is in the journal alone.
pub const QUEUE_HEAD_BYTES: usize = 4 << 20;
/// The same at `memory_limit`. A link that is down keeps no more than this, and nothing at that limit.
pub const MIN_QUEUE_HEAD_BYTES: usize = 16 << 10;
/// Reads of a backlog that one worker has under way.
pub const FETCHES: usize = 16;
/// The largest message buffer that is kept for use again.
pub const POOLED_BUFFER_BYTES: usize = 8 << 10;
/// All such buffers of one worker.
pub const POOLED_BUFFERS: usize = 16 << 10;
/// Messages of one queue that a crash can mark although they never left.
pub const SEND_WATERMARK_LEAD: u64 = 4096;

/// Entries on a page of the queues or the intercept.
pub const QUEUE_PAGE: usize = 10_000;
/// The addressees that a redirect names.
pub const REDIRECT_ADDRESSEES: usize = 32;
/// Shares that an operator's action reads, or hands to a worker, at a time.
pub const ACTION_DELIVERIES: usize = 1024;
/// The bytes of their records that it reads at a time.
pub const ACTION_READ_BYTES: usize = 1 << 20;
/// The bytes that it has a worker write at a time.
pub const ACTION_WRITE_BYTES: usize = 128 << 10;
/// Entries of the journal's index that it looks through between two commits.
pub const ACTION_INDEX_SLOTS: usize = 65_536;
/// Dry runs of actions that are remembered. A further one replaces the oldest.
pub const PREVIEWS: usize = 256;
/// The memory of all of those but the newest.
pub const PREVIEW_BYTES: usize = 64 << 20;
/// Messages in one page of a search of the archive.
pub const SEARCH_PAGE: usize = 1000;
/// The time after which such a search hands back what it has, with a cursor.
pub const SEARCH_TIME: Duration = Duration::from_millis(500);
/// Origins, or addressees, in one segment's index. A block that has more is read by every search for one.
pub const INDEX_KEYS: usize = 200_000;
/// While the journal grows faster, a segment is indexed only when a request needs it.
pub const INDEXED_BYTES_PER_SECOND: u64 = 16 << 20;
/// Rows of traffic counts that are gathered at once. A longer report is made in several rounds.
pub const TRAFFIC_ROWS: usize = 200_000;

/// Times that a message may come back by another link than it first came by, beyond one for each of its addressees.
pub const LOOP_RETURNS: u16 = 50;
/// The same with those for its addressees.
pub const MAX_LOOP_RETURNS: u16 = 90;
/// The longest pause between two laps that counts.
pub const LOOP_INTERVAL: Duration = Duration::from_secs(60);
/// The latest messages, whose first link is remembered for that.
pub const REMEMBERED_MESSAGES: usize = 256 << 10;

/// Service messages that one link may be sent at once.
pub const SERVICE_MESSAGE_BURST: u32 = 100;
/// The time in which it earns one more.
pub const SERVICE_MESSAGE_INTERVAL: Duration = Duration::from_millis(100);

/// The longest trace of a link.
pub const TRACE_TIME: Duration = Duration::from_secs(3600);
/// The largest.
pub const TRACE_BYTES: u64 = 4 << 30;
/// What a worker holds for a trace between two collections. More is dropped from the trace, and counted.
pub const TRACE_BUFFER_BYTES: usize = 4 << 20;
/// How often a reload or `matip check --against` may look at a route, before it says that its answer is incomplete.
pub const ROUTE_COMPARISON_STEPS: usize = 500_000_000;
/// Sets of addresses that a reload lists as routed differently.
pub const RELOAD_LISTED_SETS: usize = 10_000;
/// HTTP connections. A further one replaces the oldest that has shown no token.
pub const HTTP_CONNECTIONS: usize = 256;
/// A request's line and headers.
pub const HTTP_HEAD_BYTES: usize = 64 << 10;
/// A request's body.
pub const HTTP_BODY_BYTES: usize = 1 << 20;
/// For each of a TLS handshake, a request's head and its body. An idle connection is closed after as long.
pub const HTTP_REQUEST_DEADLINE: Duration = Duration::from_secs(10);
/// How long a client may leave an answer unread.
pub const HTTP_UNREAD: Duration = Duration::from_secs(60);
/// Requests of one kind that are worked on at once. The kinds are status, searches, exports and actions.
pub const HTTP_JOBS: usize = 4;
/// How long a further one waits for its turn.
pub const HTTP_JOB_WAIT: Duration = Duration::from_secs(30);
/// Answers to `/metrics` that are being made or have yet to be read.
pub const HTTP_SCRAPES: usize = 16;
/// The links that a worker or the journal is asked about at a time.
pub const STATUS_SLICE_LINKS: usize = 256;
/// The peers of one link that the status lists.
pub const STATUS_PEERS: usize = 16;
/// Tokens, beside the first.
pub const TOKENS: usize = 1000;
/// The size at which the audit log starts a new file.
pub const AUDIT_FILE_BYTES: u64 = 8 << 20;
/// The files of the audit log. A further one replaces the oldest.
pub const AUDIT_FILES: usize = 8;
/// What the audit log keeps of one request, answer or error.
pub const AUDIT_FIELD_BYTES: usize = 16 << 10;
/// Entries in one page of the audit log.
pub const AUDIT_PAGE: usize = 1000;

/// A file of certificates or a key.
pub const MAX_PEM_BYTES: u64 = 1 << 20;
/// What a peer sends in a TLS handshake, and what it leaves unread of the answers.
pub const TLS_HANDSHAKE_BYTES: usize = 128 << 10;

/// The longest UDP payload on IPv4, and so the longest packet that is sent over UDP.
pub const UDP_PACKET_BYTES: usize = 65_507;
/// Opens over UDP that a link without `udp_probe` takes at once, beyond its `sessions`; then one a second.
pub const UDP_SPARE_OPENS: u32 = 4;
/// Data that a peer may send between its confirm and its answer to the status query.
pub const UDP_HELD_BYTES: usize = 16 << 10;
/// What waits for a session that is pushed back. Further datagrams are dropped.
pub const UDP_UNREAD_BYTES: usize = 1 << 20;
/// Messages a second at which a backlog leaves over UDP without BATAP, unless the link has a `send_rate`.
pub const UDP_BACKLOG_PER_SECOND: u32 = 1000;
/// Datagrams on their way between the rings and one worker, in each direction.
pub const UDP_QUEUED_DATAGRAMS: usize = 4096;
/// The receive buffer that a UDP socket asks for.
pub const UDP_SOCKET_BYTES: usize = 4 << 20;
/// The silence before a status query over UDP, unless the link sets one, and how long a stop holds there.
pub const UDP_IDLE: Duration = Duration::from_secs(30);
/// How far a datagram's double is taken to lag behind it at most. A BATAP serial rests this long.
pub const DATAGRAM_LIFETIME: Duration = Duration::from_secs(1);

/// How long a node keeps the floating address after its process has died or frozen. The kernel may add a second.
pub const FLOATING_LIFETIME: Duration = Duration::from_secs(2);
/// How long a new holder repeats its announcement. The old one may answer for the address until it lapses.
pub const FLOATING_ANNOUNCEMENTS: Duration = Duration::from_secs(4);
/// The pause between later announcements, for neighbours that missed those.
pub const FLOATING_REMINDER: Duration = Duration::from_secs(10);

/// For a TCP handshake.
pub const CONNECT_DEADLINE: Duration = Duration::from_secs(5);
/// For the answer to our open.
pub const CONFIRM_DEADLINE: Duration = Duration::from_secs(10);
/// Accepted connections, unless `max_connections` is set.
pub const CONNECTIONS: usize = 100_000;
/// Those of them without a session, unless `max_unopened` is set.
pub const UNOPENED: usize = 8192;
/// Those of one source, unless `max_unopened_per_source` is set.
pub const UNOPENED_PER_SOURCE: usize = 2048;
/// Opens of one link that wait for a seat, beyond one for each of its `sessions`.
pub const WAITING_OPENS: usize = 64;
/// Connections of one link that are still read after their session, beyond one for each of its `sessions`. Its opens
/// are then refused.
pub const UNDRAINED_CONNECTIONS: usize = 4;
/// What is read from one of those while it goes on sending, before the close and again after it.
pub const DRAINED_BYTES: u64 = 64 << 20;
/// Descriptors that connections leave to the journal, the API and the cluster, or a quarter of all if that is less.
pub const SPARE_DESCRIPTORS: u64 = 512;
/// For the open on a new connection, unless `open_timeout` is set.
pub const OPEN_DEADLINE: Duration = Duration::from_secs(30);
/// For the next open after a close.
pub const REOPEN_DEADLINE: Duration = Duration::from_secs(600);
/// The pause after the first round of dials that fails. It doubles with each further round.
pub const MIN_REDIAL_DELAY: Duration = Duration::from_millis(200);
/// The longest such pause.
pub const MAX_REDIAL_DELAY: Duration = Duration::from_secs(10);
/// For a session to finish once a newer one needs its place.
pub const REPLACED_SESSION: Duration = Duration::from_secs(1);
/// How often a session that is pushed back, and so not read, is tested for a broken connection.
pub const UNREAD_CHECK: Duration = Duration::from_secs(1);
/// How long such a session obeys a stop, since it cannot hear the resume.
pub const UNREAD_STOP: Duration = Duration::from_secs(30);
/// For a reload or an order for a link to close the sessions that cannot stay, and to commit.
pub const RECONFIGURATION_DEADLINE: Duration = Duration::from_secs(15);
/// For the whole of a shutdown.
pub const SHUTDOWN: Duration = Duration::from_secs(10);
/// The part of that which sessions get. The rest is for their connections and the last commit.
pub const SHUTDOWN_SESSIONS: Duration = Duration::from_secs(8);
/// Status queries in a row that go unanswered before the session is ended.
pub const UNANSWERED_STATUS_QUERIES: u32 = 3;
/// The silence after which TCP probes its peer.
pub const TCP_KEEP_ALIVE: Duration = Duration::from_secs(20);
/// The silence, probes notwithstanding, after which TCP gives up.
pub const TCP_SILENCE: Duration = Duration::from_secs(80);
/// For a closed connection's last bytes.
pub const TCP_LINGER: Duration = Duration::from_secs(1);
/// Unfinished handshakes of one worker on one `xdp` interface. A further one replaces the oldest of the allowed
/// prefix that has the most.
pub const HALF_OPEN_CONNECTIONS: usize = 16_384;
/// The sources whose rate of new connections an `xdp` interface remembers. A further one replaces the idlest.
pub const XDP_RATED_SOURCES: usize = 16_384;
