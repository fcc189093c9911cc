//! Exit codes, JSON and JUnit.

use roxmltree::Document;

use crate::support::{Place, interrupt, run};

#[test]
fn json_is_printed_for_every_failure() {
    for (words, code, emulated) in [
        ("selftest -d sim --size enormous", 2, false),
        ("frobnicate", 2, false),
        ("read -d sim --size 1 -", 2, false),
        ("read -d sim --size 1 /dev/stdout", 2, false),
        ("selftest -d sim:nonesuch", 4, false),
        ("selftest -d no-such-board", 4, false),
        ("selftest -d sim --require-hardware", 4, true),
        ("selftest -d sim --fault link-down", 8, true),
    ] {
        let report = run(&format!("{words} --json")).exits(code).json();
        assert_eq!(report["ok"], false, "{words}");
        assert_eq!(report["emulated"], emulated, "{words}");
        assert_eq!(report["exit_code"], code, "{words}");
        assert!(report["error"].as_str().unwrap().len() > 10, "{words}");
    }
}

#[test]
fn options_may_come_before_the_command() {
    assert_eq!(
        run("--json -d SIM:K800 reset").exits(0).json()["device"],
        "sim:k800"
    );
}

fn count(report: &Document, tag: &str) -> usize {
    report
        .descendants()
        .filter(|node| node.has_tag_name(tag))
        .count()
}

#[test]
fn junit_agrees_with_json_whatever_the_board_is_called() {
    let place = Place::new();
    let name = r#"name = "<a> & \"b\" ]]> \u0001\uFFFF é""#;
    place.write(
        "odd.toml",
        format!("format = 1\n{name}\n[card_memory]\nsize = \"1M\""),
    );
    let ran = place.run("selftest -d sim --board odd.toml --fault corrupt --junit out.xml --json");
    let json = ran.exits(1).json();
    let text = String::from_utf8(place.read("out.xml")).unwrap();
    let xml = Document::parse(&text).unwrap();
    assert_eq!(
        count(&xml, "testcase"),
        json["checks"].as_array().unwrap().len()
    );
    assert_eq!(count(&xml, "failure"), json["failed"]);
    assert_eq!(count(&xml, "skipped"), json["skipped"]);
    let board = xml
        .descendants()
        .find(|node| node.attribute("name") == Some("board"));
    assert_eq!(
        board.unwrap().attribute("value"),
        Some("<a> & \"b\" ]]>  é")
    );
}

#[test]
fn junit_tells_of_a_failure_before_any_check() {
    let place = Place::new();
    place
        .run("selftest -d no-such-board --junit out.xml")
        .exits(4);
    let text = String::from_utf8(place.read("out.xml")).unwrap();
    assert_eq!(count(&Document::parse(&text).unwrap(), "failure"), 1);
    place
        .run("selftest -d sim --junit absent/out.xml")
        .exits(2)
        .complains("absent/out.xml");
}

#[test]
fn an_interrupted_run_still_reports() {
    let place = Place::new();
    let child = place.start("selftest -d sim --fault stall --timeout 1h --json --junit out.xml");
    assert_eq!(interrupt(child).exits(130).json()["error"], "interrupted");
    let text = String::from_utf8(place.read("out.xml")).unwrap();
    assert_eq!(count(&Document::parse(&text).unwrap(), "failure"), 1);
}

#[test]
fn junit_does_not_overwrite_the_data_file() {
    let place = Place::new();
    place.write("in", "data");
    place
        .run("write -d sim in --junit ./in")
        .exits(2)
        .complains("--junit");
    assert_eq!(place.read("in"), b"data");
}

#[test]
fn text_that_cannot_be_printed_is_a_failure() {
    Place::new()
        .shell("$PINDMA reg read -d sim 0:0 >/dev/full")
        .exits(5);
}
