//! Bearer tokens, with their names and rights. The first is a file that the commands read. Of the others only a
//! hash is kept, and since each is 256 random bits, a quick hash is enough.

use std::collections::BTreeSet;
use std::fmt;
use std::io::ErrorKind;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Context;
use matip_common::{limits, text};
use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;
use tracing::warn;
use utoipa::ToSchema;

use super::files::{FIRST_TOKEN, Files};
use super::{Error, Result, files};

const FURTHER_TOKENS: &str = "tokens.json";
const FIRST_NAME: &str = "admin";
/// Who the audit log says has acted, where no token was used.
pub const SIGNAL: &str = "signal";

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema, clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub enum Right {
    /// See the status, and envelopes. Every token may
    Watch,
    /// Read the text of messages, and search by it
    Read,
    /// Change things
    Operate,
}

impl fmt::Display for Right {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// The holder of a token.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Caller {
    pub name: String,
    #[serde(default)]
    pub rights: BTreeSet<Right>,
}

impl Caller {
    pub fn may(&self, right: Right) -> bool {
        self.rights.contains(&right)
    }

    pub fn demand(&self, right: Right) -> Result<()> {
        if self.may(right) {
            return Ok(());
        }
        Err(Error::forbidden(format!(
            "this needs the right `{right}`, which the token `{}` lacks",
            self.name
        )))
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct Token {
    #[serde(flatten)]
    caller: Caller,
    sha256: String,
}

pub struct Tokens {
    /// How often a token was not known.
    pub refused: AtomicU64,
    first: Option<Token>,
    further: RwLock<Vec<Token>>,
    /// Held during a change, so that no request waits for the disk to be identified. `None` if there is nowhere to
    /// keep tokens, or a change would write over some that could not be read.
    store: Mutex<Option<Arc<Files>>>,
}

impl Tokens {
    pub fn open(files: Option<Arc<Files>>) -> Tokens {
        let complain = |error: &anyhow::Error| warn!("{error:#}; the API does without that file's tokens");
        let first = files.as_deref().and_then(|files| first(files).inspect_err(complain).ok());
        let further = files.as_deref().and_then(|files| further(files).inspect_err(complain).ok());
        Tokens {
            refused: 0.into(),
            first,
            store: files.filter(|_| further.is_some()).into(),
            further: further.unwrap_or_default().into(),
        }
    }

    pub fn identify(&self, secret: &str) -> Option<Caller> {
        let (hash, further) = (hash(secret), self.further.read());
        let matches = |token: &&Token| token.sha256.as_bytes().ct_eq(hash.as_bytes()).into();
        let token = self.first.iter().chain(&*further).find(matches);
        self.refused.fetch_add(token.is_none().into(), Relaxed);
        token.map(|token| token.caller.clone())
    }

    pub fn list(&self) -> Vec<Caller> {
        let further = self.further.read();
        self.first.iter().chain(&*further).map(|token| token.caller.clone()).collect()
    }

    /// Also returns the secret.
    pub fn add(&self, mut caller: Caller) -> Result<(Caller, String)> {
        let name = &caller.name;
        let is_plain = |character: char| character.is_ascii_alphanumeric() || "-_.@".contains(character);
        let starts_well = name.starts_with(|first: char| first.is_ascii_alphanumeric());
        if !starts_well || name.len() > limits::MAX_NAME_BYTES || !name.chars().all(is_plain) {
            return Err(Error::invalid(format!(
                "a token's name has up to {} ASCII letters, digits and `-_.@`, and starts with a letter or digit",
                limits::MAX_NAME_BYTES
            )));
        }
        caller.rights.insert(Right::Watch);
        self.change(|tokens| {
            let taken = tokens
                .iter()
                .map(|token| &*token.caller.name)
                .chain([FIRST_NAME, SIGNAL])
                .find(|name| name.eq_ignore_ascii_case(&caller.name));
            if let Some(name) = taken {
                return Err(Error::conflict(format!("the name `{name}` is taken")));
            } else if tokens.len() >= limits::TOKENS {
                return Err(Error::conflict(format!("there are {} tokens already", limits::TOKENS)));
            }
            let secret = new_secret()?;
            tokens.push(Token { caller: caller.clone(), sha256: hash(&secret) });
            Ok((caller, secret))
        })
    }

    pub fn remove(&self, name: &str) -> Result<Caller> {
        if name.eq_ignore_ascii_case(FIRST_NAME) {
            let words =
                format!("to replace the first token, delete {FIRST_TOKEN} in the data directory and restart");
            return Err(Error::conflict(words));
        }
        self.change(|tokens| {
            let place = tokens.iter().position(|token| token.caller.name.eq_ignore_ascii_case(name));
            Ok(tokens
                .remove(place.ok_or_else(|| Error::not_found(format!("no token is named `{name}`")))?)
                .caller)
        })
    }

    fn change<T>(&self, edit: impl FnOnce(&mut Vec<Token>) -> Result<T>) -> Result<T> {
        let store = self.store.lock();
        let unread =
            || Error::conflict(format!("{FURTHER_TOKENS} could not be read; mend or delete it, and restart"));
        let files = store.as_ref().ok_or_else(unread)?;
        let mut tokens = self.further.read().clone();
        let outcome = edit(&mut tokens)?;
        files.replace(FURTHER_TOKENS, &serde_json::to_vec_pretty(&tokens).expect("plain data"))?;
        *self.further.write() = tokens;
        Ok(outcome)
    }
}

fn first(files: &Files) -> anyhow::Result<Token> {
    let path = files.path(FIRST_TOKEN);
    if !path.exists() {
        files.replace(FIRST_TOKEN, format!("{}\n", new_secret()?).as_bytes())?;
    }
    let caller =
        Caller { name: FIRST_NAME.into(), rights: [Right::Watch, Right::Read, Right::Operate].into() };
    Ok(Token { caller, sha256: hash(&files::read_token(&path)?) })
}

fn further(files: &Files) -> anyhow::Result<Vec<Token>> {
    let path = files.path(FURTHER_TOKENS);
    let read = || match std::fs::read(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => anyhow::Ok(Vec::new()),
        bytes => Ok(serde_json::from_slice(&text::to_plain(bytes?)?)?),
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// The prefix lets a scanner of leaked secrets know it.
fn new_secret() -> anyhow::Result<String> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).map_err(std::io::Error::other).context("cannot get random numbers")?;
    Ok(format!("matip_{}", hexadecimal(&bytes)))
}

fn hash(secret: &str) -> String {
    hexadecimal(ring::digest::digest(&ring::digest::SHA256, secret.as_bytes()).as_ref())
}

fn hexadecimal(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
