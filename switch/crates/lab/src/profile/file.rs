//! The keys of a profile's TOML file, and the value types that only profiles have.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use matip_common::limits::{MAX_BENCH_FAN_OUT, MAX_BENCH_WINDOW, MAX_PROFILE_LINKS, MAX_SESSIONS_PER_LINK};
use matip_config::Period;
use matip_config::values::{Name, Text, Within};
use matip_wire::{Priority, PriorityTable};
use serde::Deserialize;
use toml::{Spanned, Value};

use super::DAY;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ProfileFile {
    pub name: Option<Text<Name>>,
    pub description: Option<String>,
    pub illustrative: bool,
    pub rate: Option<Spanned<Amount>>,
    pub curve: Option<Spanned<Vec<Amount>>>,
    pub growth: Option<Text<Growth>>,
    pub link: Vec<LinkTable>,
    pub message: Vec<MessageTable>,
    pub burst: Vec<Burst>,
    pub outage: Vec<Outage>,
    pub slowdown: Vec<Slowdown>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [[link]] table")]
pub struct LinkTable {
    pub name: Spanned<Text<Name>>,
    pub count: Option<Within<1, { MAX_PROFILE_LINKS as i64 }>>,
    pub sessions: Option<Within<1, { MAX_SESSIONS_PER_LINK as i64 }>>,
    pub window: Option<Within<1, { MAX_BENCH_WINDOW as i64 }>>,
    pub rtt: Option<Spanned<Text<Period>>>,
    pub ack_delay: Option<Spanned<Text<Period>>>,
    pub sends: Option<Amount>,
    pub receives: Option<Amount>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [[message]] table")]
pub struct MessageTable {
    #[serde(rename = "type")]
    pub name: Spanned<Text<TypeName>>,
    pub share: Option<Amount>,
    pub size: Spanned<Sizes>,
    pub priority: Option<Text<PriorityName>>,
    pub fan_out: Option<Spanned<Within<1, { MAX_BENCH_FAN_OUT as i64 }>>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [[burst]] table")]
pub struct Burst {
    pub link: Option<Spanned<String>>,
    pub at: Spanned<Text<TimeOfDay>>,
    pub lasts: Spanned<Text<Period>>,
    pub every: Option<Spanned<Text<Period>>>,
    pub factor: Spanned<Amount>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an [[outage]] table")]
pub struct Outage {
    pub link: Spanned<String>,
    pub at: Spanned<Text<TimeOfDay>>,
    pub lasts: Spanned<Text<Period>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [[slowdown]] table")]
pub struct Slowdown {
    pub link: Spanned<String>,
    pub at: Spanned<Text<TimeOfDay>>,
    pub lasts: Spanned<Text<Period>>,
    pub rate: Spanned<Amount>,
}

/// A number that is not negative, and small enough that sums and products stay finite.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Value")]
pub struct Amount(pub f64);

impl TryFrom<Value> for Amount {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        let number = value.as_float().or_else(|| Some(value.as_integer()? as f64));
        match number.ok_or("expected a number without quotes or unit")? {
            number @ (0.0 | 1e-15..=1e15) => Ok(Amount(number.abs())),
            _ => Err("expected 0, or a number from 1e-15 to 1e15"),
        }
    }
}

/// A message size in bytes, or a minimum and a maximum.
#[derive(Deserialize)]
#[serde(try_from = "Value")]
pub struct Sizes(pub i64, pub i64);

impl TryFrom<Value> for Sizes {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        match (&value, value.as_array().map(Vec::as_slice)) {
            (&Value::Integer(bytes), _) => Ok(Sizes(bytes, bytes)),
            (_, Some(&[Value::Integer(min), Value::Integer(max)])) => Ok(Sizes(min, max)),
            _ => Err("expected bytes such as 300, or the least and the most, such as [120, 400]"),
        }
    }
}

/// A time since midnight, up to 24:00.
#[derive(Clone, Copy, Debug)]
pub struct TimeOfDay(pub Duration);

impl FromStr for TimeOfDay {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if matches!(text, "24:00" | "24:00:00") {
            return Ok(Self(DAY));
        }
        let read = |format| jiff::civil::Time::strptime(format, text).ok();
        let time = read("%H:%M").or_else(|| read("%H:%M:%S%.f"));
        let time =
            time.ok_or("expected a time of day on the 24-hour clock, such as \"07:30\" or \"19:30:15\"")?;
        Ok(Self(time.duration_since(jiff::civil::Time::midnight()).unsigned_abs()))
    }
}

impl fmt::Display for TimeOfDay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let seconds = self.0.as_secs_f64().round() as u64;
        write!(f, "{:02}:{:02}", seconds / 3600, seconds / 60 % 60)?;
        if seconds.is_multiple_of(60) { Ok(()) } else { write!(f, ":{:02}", seconds % 60) }
    }
}

/// Yearly growth. It must have a per cent sign, since a bare 5 or 0.05 would be ambiguous.
pub struct Growth(pub f64);

impl FromStr for Growth {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let percent = text.strip_suffix('%').and_then(|number| number.trim().parse::<f64>().ok());
        let growth = percent.filter(|percent| (-99.0..=1000.0).contains(percent)).map(|it| Self(it / 100.0));
        growth.ok_or("expected a year's growth from \"-99%\" to \"1000%\", such as \"4.5%\"")
    }
}

pub struct TypeName(pub String);

impl FromStr for TypeName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match (1..=8).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
            true => Ok(Self(text.to_ascii_uppercase())),
            false => Err("a message type is 1 to 8 letters or digits, such as \"MVT\""),
        }
    }
}

/// A priority, given by its name or by one of the usual codes.
pub struct PriorityName(pub Priority);

impl FromStr for PriorityName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let named = Priority::ALL.into_iter().find(|priority| priority.name().eq_ignore_ascii_case(text));
        let coded = || Some(PriorityTable::default().get(Some(text.parse().ok()?)));
        let priority = named.or_else(|| coded().filter(|_| text.starts_with(['Q', 'q', 'S', 's'])));
        priority.map(Self).ok_or("expected emergency, urgent, normal or deferred, or a code such as \"QU\"")
    }
}
