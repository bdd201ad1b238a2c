//! Limits the rate of new connections from a source, and samples what is dropped for the log.

use aya_ebpf::helpers::generated::bpf_ktime_get_ns;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, LruHashMap, Queue};

use crate::SET_BY_LOADER;
use crate::keys::{AddressKey, DropSample, EndpointKey, SAMPLES_PER_SECOND, Verdict};

const SECOND: u64 = 1_000_000_000;

/// How many nanoseconds of its source's allowance a new connection uses, or 0 for no limit.
#[map]
static CONNECTION_COST: Array<u64> = Array::with_max_entries(1, 0);
/// For each source, the time up to which it has used its allowance.
#[map]
static SOURCES: LruHashMap<AddressKey, u64> = LruHashMap::with_max_entries(SET_BY_LOADER, 0);
/// For each verdict, the time up to which its allowance of samples is used. So a flood of one kind does not hide the
/// other.
#[map]
static SAMPLED: Array<u64> = Array::with_max_entries(Verdict::COUNT, 0);
#[map]
static SAMPLES: Queue<DropSample> = Queue::with_max_entries(4 * SAMPLES_PER_SECOND, 0);

#[inline(always)]
pub fn may_connect(source: &AddressKey) -> bool {
    let Some(&cost @ 1..) = CONNECTION_COST.get(0) else { return true };
    match SOURCES.get_ptr_mut(source) {
        Some(used_until) => spend(used_until, cost),
        None => {
            // If the map has no room, the source is served without a limit.
            let _ = SOURCES.insert(source, now() + cost, 0);
            true
        }
    }
}

/// Reports a dropped frame's source for the log, at a bounded rate. Returns `verdict`.
#[inline(always)]
pub fn sample(source: EndpointKey, verdict: Verdict) -> Verdict {
    let cost = SECOND / u64::from(SAMPLES_PER_SECOND);
    if SAMPLED.get_ptr_mut(verdict as u32).is_some_and(|used_until| spend(used_until, cost)) {
        // A full queue loses the sample, and the verdict is still counted.
        let _ = SAMPLES.push(DropSample { source, verdict: verdict as u16 }, 0);
    }
    verdict
}

/// Takes `cost` from a token bucket that holds one second's worth. The bucket is stored as a single time.
#[inline(always)]
fn spend(used_until: *mut u64, cost: u64) -> bool {
    let now = now();
    // SAFETY: the kernel keeps a map's value alive until the program's run ends. CPUs that race for it can only
    // each spend the same token.
    let after = unsafe { used_until.read_volatile() }.max(now) + cost;
    let is_covered = after <= now + SECOND;
    if is_covered {
        // SAFETY: as above.
        unsafe { used_until.write_volatile(after) };
    }
    is_covered
}

#[inline(always)]
fn now() -> u64 {
    // SAFETY: the helper takes no arguments, and XDP programs may call it.
    unsafe { bpf_ktime_get_ns() }
}
