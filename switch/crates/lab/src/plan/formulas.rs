//! Explains a plan: lists each input with its source, and each formula with the numbers put in.

use matip_common::units::{bits_per_second, bytes, bytes_per_second, number, per_second, percent, time};
use matip_config::defaults;
use matip_journal::sizes::{BLOCK_BYTES, INDEX_BYTES_PER_DELIVERY};
use matip_record::MESSAGE_HEADER_LEN;
use serde::{Deserialize, Serialize};

use super::costs::{Costs, copy_record_bytes};
use super::host::{self, ACKNOWLEDGEMENT_BYTES, FRAME_BYTES, OTHER_CORES};
use super::link::{ServedLink, SessionNeed};
use super::result::{LinkSizing, PriorityWait, Sizing};
use super::{InputSource, PlanRequest, YearPlan};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PlanInput {
    pub name: String,
    pub value: String,
    pub source: InputSource,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Formula {
    pub quantity: String,
    pub formula: String,
    /// The formula with the numbers put in, and the result.
    pub numbers: String,
}

impl PlanInput {
    pub fn new(name: &str, value: String, source: InputSource) -> PlanInput {
        PlanInput { name: name.to_owned(), value, source }
    }
}

/// `formula!(quantity, formula, numbers, arguments...)`, where `numbers` is a format string.
macro_rules! formula {
    ($quantity:expr, $formula:expr, $($numbers:tt)+) => {
        Formula { quantity: $quantity.into(), formula: $formula.into(), numbers: format!($($numbers)+) }
    };
}

pub fn costs(costs: &Costs) -> Vec<PlanInput> {
    let ([message, copy, byte, turn], worker) = (costs.worker.value, costs.worker.source);
    let ([record, record_byte], journal) = (costs.journal.value, costs.journal.source);
    let memory = costs.process_bytes;
    // Fitting drives a cost that no run shows towards zero, so costs are rounded to picoseconds.
    let cost = |seconds: f64| time((seconds * 1e12).round() / 1e12);
    vec![
        PlanInput::new("Worker: a message and its first copy", cost(message), worker),
        PlanInput::new("Worker: a further copy", cost(copy), worker),
        PlanInput::new("Worker: a byte in or out", cost(byte), worker),
        PlanInput::new("Worker: a session's turn, in or out", cost(turn), worker),
        PlanInput::new("Journal: a message", cost(record), journal),
        PlanInput::new("Journal: a byte", cost(record_byte), journal),
        PlanInput::new("Wait for a commit", time(costs.commit_seconds.value), costs.commit_seconds.source),
        PlanInput::new("Memory with one worker and no backlog", bytes(memory.value), memory.source),
    ]
}

pub(super) fn inputs(request: &PlanRequest) -> Vec<PlanInput> {
    let constant = |name, size: f64, source| PlanInput::new(name, bytes(size), source);
    let constants = [
        constant("Index of a queued message", INDEX_BYTES_PER_DELIVERY as f64, InputSource::Switch),
        constant("Heads of the queues (memory_limit)", defaults::MEMORY_LIMIT as f64, InputSource::Switch),
        constant("Ethernet, IPv4 and TCP of a frame", FRAME_BYTES as f64, InputSource::Assumed),
    ];
    [&request.inputs[..], &costs(&request.costs), &constants].concat()
}

pub(super) fn formulas(year: &YearPlan<'_>, sizing: &Sizing) -> Vec<Formula> {
    let (served, link) = (&year.links[year.focus], &sizing.link);
    [sessions(year, served, link), outage(served, link), cores(year, sizing), sizes(year, sizing)].concat()
}

/// Formats a division such as "2,000/s ÷ 350/s = 5.71, so 6".
fn divided(served: &ServedLink<'_>, need: SessionNeed) -> String {
    let (demand, session) = (&served.demand, served.demand.session());
    let (one, side) =
        if need.from_peer { (session.from_peer, " from the peer") } else { (session.to_peer, "") };
    let sessions = demand.sessions_for(need) as f64;
    let is_uneven = sessions > need.sessions.ceil().max(1.0);
    let reason = if is_uneven { ", since the origins do not divide evenly" } else { "" };
    let ([rate, one], [exact, whole]) =
        ([need.per_second, one].map(per_second), [need.sessions, sessions].map(number));
    format!("{rate}{side} ÷ {one} = {exact}, so {whole}{reason}")
}

fn sessions(year: &YearPlan<'_>, served: &ServedLink<'_>, link: &LinkSizing) -> Vec<Formula> {
    let (demand, request) = (&served.demand, year.host.request);
    let [round_trip, delay] = [demand.link.round_trip_seconds, demand.link.ack_delay_seconds].map(time);
    let commit = time(request.costs.commit_seconds.value);
    let [to_peer, from_peer] = [demand.session().to_peer, demand.session().from_peer].map(per_second);
    let (in_flight, window) = (number(demand.in_flight()), link.window);
    let (load, capacity) = (percent(served.load()), per_second(link.with_sessions.capacity_per_second));
    let wait = |of: &PriorityWait| of.wait_seconds.map_or("without bound".to_owned(), time);
    let waits = Vec::from_iter(link.priorities.iter().map(|of| format!("{} {}", of.priority, wait(of))));
    let [minimum, spare] = [demand.at_peak(), demand.with_headroom()].map(|need| divided(served, need));
    vec![
        formula!(
            "One session, to the peer",
            "window ÷ (round trip + the peer's delay)",
            "{in_flight} ÷ ({round_trip} + {delay}) = {to_peer}"
        ),
        formula!(
            "One session, from the peer",
            "window ÷ (round trip + wait for a commit)",
            "{window} ÷ ({round_trip} + {commit}) = {from_peer}"
        ),
        formula!("Sessions, minimum", "peak ÷ one session", "{minimum}"),
        formula!("Sessions, with headroom", "(peak ÷ (1 − headroom)) ÷ one session", "{spare}"),
        formula!(
            "Wait at the peak",
            "commit + Erlang C ÷ (2 × capacity × (1 − load of higher priorities) × (1 − load with its own))",
            "at a load of {load} on {capacity}: {}",
            waits.join(", ")
        ),
    ]
}

fn outage(served: &ServedLink<'_>, link: &LinkSizing) -> Vec<Formula> {
    let (demand, backlog) = (&served.demand, link.backlog_messages as f64);
    let Some(disruption) = demand.disruption else { return Vec::new() };
    let (within, need, drain) = (demand.drain_within(disruption), demand.draining(), link.with_recommended);
    let (held_up, owed) = (demand.owed(disruption, 0.0), demand.owed(disruption, within));
    let side = usize::from(need.from_peer);
    let [growth, needed] = [backlog / disruption.seconds, need.per_second].map(per_second);
    let [lasts, backlog, allowed] = [disruption.seconds, backlog, within].map(number);
    let [held, new] = [held_up[side], owed[side] - held_up[side]].map(number);
    let mut formulas = vec![
        formula!(
            "Backlog",
            "the mean rate at which the queue grows × outage",
            "{growth} × {lasts} s = {backlog}"
        ),
        formula!(
            "Rate, to drain in time",
            "(held up at either end + new meanwhile) ÷ time allowed",
            "({held} + {new}) ÷ {allowed} s = {needed}"
        ),
        formula!("Sessions, to drain in time", "that rate ÷ one session", "{}", divided(served, need)),
    ];
    if let Some(seconds) = drain.drain_seconds.filter(|seconds| *seconds > 0.0) {
        let capacities = [drain.capacity_per_second, demand.windows(drain.sessions).from_peer];
        // The direction that is busy for the longest sets the time.
        let carried = demand.owed(disruption, seconds);
        let side = usize::from(carried[1] / capacities[1] > carried[0] / capacities[0]);
        let [capacity, rate] = [capacities[side], (carried[side] - held_up[side]) / seconds].map(per_second);
        let (held, drained) = (number(held_up[side]), time(seconds));
        formulas.push(formula!(
            "Drain time",
            "held up ÷ (capacity of the recommended sessions − mean rate meanwhile)",
            "{held} ÷ ({capacity} − {rate}) = {drained}"
        ));
    }
    formulas
}

fn cores(year: &YearPlan<'_>, Sizing { host: sized, .. }: &Sizing) -> Vec<Formula> {
    let (host, request) = (&year.host, year.host.request);
    let (work, costs) = (host.work(1.0), costs(&request.costs));
    let term = |index: usize| format!("{} × {}", number(work[index]), costs[index].value);
    let terms = [0, 1, 2, 3].map(term).join(" + ");
    let [message, copy] = [host.message_seconds(), host.copy_seconds()].map(time);
    let [peak, surplus] = [sized.peak_per_second, host.drain_surplus(&year.demands())].map(per_second);
    let [usable, busy] = [1.0 - request.headroom, sized.busy_workers / (1.0 - request.headroom)].map(number);
    let [workers, cores] = [sized.workers, sized.cores].map(|count| number(count as f64));
    let (record, byte, limit) = (&costs[4].value, &costs[5].value, per_second(sized.journal_per_second));
    vec![
        formula!(
            "A worker's time a message",
            "message + further copies + bytes in and out + turns, each times its cost",
            "{terms} = {message}"
        ),
        formula!(
            "Cores",
            "(peak × that + a drain's extra copies × a copy's part) ÷ (1 − headroom), + the journal's + the system's",
            "({peak} × {message} + {surplus} × {copy}) ÷ {usable} = {busy}, so {workers} + {OTHER_CORES} = {cores}"
        ),
        formula!(
            "The journal's limit",
            "1 ÷ (a message's cost + its records × a byte's cost)",
            "1 ÷ ({record} + {} × {byte}) = {limit}",
            number(host.record_bytes())
        ),
    ]
}

fn sizes(year: &YearPlan<'_>, Sizing { host: sized, links, .. }: &Sizing) -> Vec<Formula> {
    let (host, request, traffic) = (&year.host, year.host.request, year.host.traffic);
    let (backlog, commit, per_copy) = (host::most_queued(links), host::commit_bytes(), copy_record_bytes());
    let [peak, mean] = [sized.peak_per_second, sized.mean_per_second].map(per_second);
    let [commits, mean_commits] =
        [sized.commits_per_second, host.commits_at(sized.mean_per_second)].map(per_second);
    let [records, size, fan_out] = [host.record_bytes(), traffic.mean_bytes, traffic.fan_out].map(number);
    let [spare, checkpoints] = [host.spare_bytes(backlog), host::checkpoint_bytes(backlog)].map(bytes);
    let (kept, usable) = (time(host.kept_seconds(links)), number(1.0 - request.headroom));
    let [workers, sessions, queued] = [sized.workers as f64, host::all_sessions(links), backlog].map(number);
    let [process, buffers] = [request.costs.process_bytes.value, host.session_bytes()].map(bytes);
    let [heads, memory] = [defaults::MEMORY_LIMIT as f64, sized.memory_bytes].map(bytes);
    let (copy, answer) = (number(host::wire_bytes(traffic.copy_bytes)), ACKNOWLEDGEMENT_BYTES + FRAME_BYTES);
    vec![
        formula!(
            "Records of a message",
            "header + size + fan-out × (delivery + addressee + outcome)",
            "{MESSAGE_HEADER_LEN} + {size} + {fan_out} × {per_copy} = {records} B"
        ),
        formula!(
            "Disk rate",
            "2 × (peak × records + commits × headers) + commits × block, at most, since a segment may be zeroed first",
            "2 × ({peak} × {records} B + {commits} × {commit} B) + {commits} × {BLOCK_BYTES} B = {}",
            bytes_per_second(sized.disk_bytes_per_second)
        ),
        formula!(
            "Disk size",
            "((mean × records + commits × headers) × retention + spare segments + checkpoints) ÷ (1 − headroom)",
            "(({mean} × {records} B + {mean_commits} × {commit} B) × {kept} + {spare} + {checkpoints}) ÷ {usable} = {}",
            bytes(sized.disk_bytes)
        ),
        formula!(
            "Memory",
            "workers × process + sessions × (state + TCP buffers) + heads of the queues + peak backlog × index",
            "{workers} × {process} + {sessions} × {buffers} + {heads} + {queued} × {INDEX_BYTES_PER_DELIVERY} B = {memory}"
        ),
        formula!(
            "Bandwidth, sent",
            "peak × (fan-out × a copy in its frames + an acknowledgement in its frame) × 8",
            "{peak} × ({fan_out} × {copy} B + {answer} B) × 8 = {}",
            bits_per_second(sized.sent_bits_per_second)
        ),
    ]
}
