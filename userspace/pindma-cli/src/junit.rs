//! A report as JUnit XML.

use std::fs::File;
use std::io::Write;

use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};
use serde_json::{Map, Value};

use crate::report::{Check, Verdict};
use crate::{Failure, Result};

/// The JSON object's plain values become the suite's properties.
pub fn write<'a>(
    mut file: File,
    command: &str,
    fields: &Map<String, Value>,
    checks: impl Iterator<Item = &'a Check>,
) -> Result<()> {
    let name = format!("pindma.{command}");
    let mut suite = TestSuite::new(&name);
    for (key, value) in fields.iter().filter(|(key, _)| *key != "ok") {
        let text = match value {
            Value::String(text) => text.clone(),
            Value::Bool(_) | Value::Number(_) => value.to_string(),
            _ => continue,
        };
        suite.add_property((key, &xml_text(&text)));
    }
    for check in checks {
        let mut case = test_case(check);
        case.set_classname(&name);
        suite.add_test_case(case);
    }
    let mut report = quick_junit::Report::new("pindma");
    report.add_test_suite(suite);
    let xml = report.to_string().map_err(std::io::Error::other);
    xml.and_then(|xml| file.write_all(xml.as_bytes()))
        .map_err(|error| Failure::io("write the JUnit report", error))
}

fn test_case(check: &Check) -> TestCase {
    let mut case = TestCase::new(&check.name, TestCaseStatus::success());
    case.set_time(check.time);
    match &check.verdict {
        Verdict::Passed(detail) if detail.is_empty() => {}
        Verdict::Passed(detail) => drop(case.set_system_out(xml_text(detail))),
        Verdict::Failed(failure) => {
            case.status = TestCaseStatus::non_success(NonSuccessKind::Failure);
            case.status.set_message(xml_text(&failure.message));
            case.status.set_type(format!("exit {}", failure.exit as u8));
        }
        Verdict::Skipped(reason) => {
            case.status = TestCaseStatus::skipped();
            case.status.set_message(xml_text(reason));
        }
    }
    case
}

/// quick-junit removes control characters, but not these two, which XML also forbids.
fn xml_text(text: &str) -> String {
    text.replace(['\u{fffe}', '\u{ffff}'], "")
}
