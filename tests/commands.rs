//! `check`, `route` and `decode`, through the real binary.

use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

fn command(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_matip"));
    command.args(args).current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(".."));
    command
}

/// The exit status, standard output and standard error.
fn matip(args: &[&str]) -> (i32, String, String) {
    let output = command(args).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

/// Runs a command with a file of these bytes as its last argument.
fn on_file(args: &[&str], bytes: impl AsRef<[u8]>) -> (i32, String, String) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    matip(&[args, &[file.path().to_str().unwrap()]].concat())
}

fn utf16(text: &str) -> Vec<u8> {
    [0xFEFF].into_iter().chain(text.encode_utf16()).flat_map(u16::to_le_bytes).collect()
}

#[test]
fn the_examples_are_valid_also_as_windows_saves_them() {
    let hub = matip(&["check", "--config", "examples/hub.toml"]);
    assert_eq!((hub.0, hub.1.as_str()), (0, "valid: 2 listeners, 4 links, 4 routes, 1 group, 0 warnings\n"));
    let saved = utf16(&include_str!("../examples/loopback.toml").replace('\n', "\r\n"));
    assert_eq!(
        on_file(&["check", "-c"], saved).1,
        "valid: 1 listener, 2 links, 2 routes, 0 groups, 0 warnings\n"
    );
}

#[test]
fn check_shows_the_line_and_wrong_usage_has_its_own_status() {
    let (status, stdout, stderr) = on_file(&["check", "--config"], "\ndurabilty = \"sync\"");
    assert_eq!((status, stdout.as_str()), (1, ""));
    assert!(
        stderr.contains("2 | durabilty = \"sync\"") && stderr.contains("did you mean `durability`?"),
        "{stderr}"
    );
    assert_eq!(matip(&["route", "LHR", "--config", "examples/hub.toml"]).0, 2);
}

#[test]
fn a_large_configuration_loads_and_routes() {
    let link =
        |n: u32| format!("[[link]]\nname = 'l{n}'\nbatap = true\nallow = ['10.0.0.0/8']\npeer_hld = {n}\n");
    let route = |n: u32| format!("[[route]]\nmatch = '{n:05}ZZ'\nlink = 'l{}'\n", n % 10_000);
    let text: String = (0..10_000).map(link).chain((0..100_000).map(route)).collect();
    assert_eq!(
        on_file(&["route", "98765ZZ", "-c"], text).1,
        "98765ZZ -> l8765, by route 98765ZZ on line 346297\n"
    );
}

#[test]
fn route_explains_groups_and_the_incoming_link() {
    let (status, stdout, _) =
        matip(&["route", "hdqgpzz", "--from", "reservations", "-c", "examples/hub.toml"]);
    let starts: Vec<_> = stdout.lines().map(|line| line.split(" on line").next().unwrap()).collect();
    let looped = "OSLRMZZ -> intercept: it would go back to the link it came from, by route ???RMZZ";
    assert_eq!(starts, ["LHRKKZZ -> operations, by route ?????ZZ", looped, "JFKKKYY -> carrier, by route *"]);
    assert_eq!(status, 0);
    let (_, stdout, _) = matip(&["route", "JFKKKYY", "--json", "-c", "examples/hub.toml"]);
    assert_eq!(serde_json::from_str::<Value>(&stdout).unwrap()["reason"], "no_route");
}

#[test]
fn route_and_check_know_copies() {
    let text =
        "link = [{name = 'a', batap = true, dial = ['::1']}, {name = 'feed', batap = true, dial = ['::1']}]
        route = [{match = '*', link = 'a'}]
        copy = [{link = 'feed', types = ['mvt'], addressees = ['LHR*'], skip_when_full = true}]";
    let (_, stdout, _) = on_file(&["route", "LHRKKBA", "MANKKBA", "-c"], text);
    let copies: Vec<_> = stdout.lines().filter(|line| line.contains("copy")).collect();
    assert_eq!(copies, ["LHRKKBA -> copy to feed, by the rule on line 3, only types MVT"]);
    let (_, stdout, _) = on_file(&["route", "LHRKKBA", "--from", "feed", "-c"], text);
    assert_eq!(stdout, "LHRKKBA -> a, by route * on line 2\n");
    let (_, stdout, _) = on_file(&["check", "-c"], text);
    assert!(stdout.contains("1 copy rule") && stdout.contains("`feed` has no `queue_limit`"), "{stdout}");
}

#[test]
fn decode_reads_every_sample() {
    for row in include_str!("messages/expected.tsv").lines().skip(1) {
        let [file, priority, route_to, origin, first_line, _] = row.split('\t').collect::<Vec<_>>()[..]
        else {
            panic!("six columns: {row}")
        };
        let (status, stdout, _) = matip(&["decode", "--json", &format!("tests/messages/{file}")]);
        let read: Value = serde_json::from_str(&stdout).unwrap();
        assert_eq!(status, i32::from(origin.is_empty()), "{file}");
        if origin.is_empty() {
            assert!(read["error"].as_str().unwrap().contains("no origin line"));
            continue;
        }
        assert_eq!(read["priority"].as_str().unwrap_or(""), priority, "{file}");
        assert_eq!(read["route_to"], json!(route_to.split(' ').collect::<Vec<_>>()), "{file}");
        assert_eq!(read["origin"], origin, "{file}");
        assert_eq!(read["text"].as_str().unwrap().lines().next(), Some(first_line), "{file}");
    }
}

#[test]
fn decode_keeps_text_from_driving_the_terminal() {
    let (status, stdout, _) = on_file(&["decode"], utf16("QU LHRKKZZ\r\n.OSLKLZZ\r\nTromsø\x1b[2J"));
    assert!(status == 0 && stdout.ends_with("  text        Tromsø\\x1b[2J\n"), "{stdout}");
}

#[test]
fn a_second_message_in_a_file_is_not_dropped_in_silence() {
    let (status, stdout, _) = on_file(&["decode"], include_bytes!("messages/canonical.tty").repeat(2));
    assert!(status == 1 && stdout.contains("more than one message"), "{stdout}");
}

#[test]
fn decode_reads_standard_input_and_survives_a_closed_pipe() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let sample = std::fs::File::open(concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/messages/canonical.tty"));
    let output =
        command(&["decode", "-"]).stdin(sample.unwrap()).stdout(writer).stderr(Stdio::piped()).output();
    let output = output.unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(0), vec![]));
}
