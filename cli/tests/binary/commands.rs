//! `check`, `test` and `export`, and every pipeline in the examples and the docs.

use millrace_e2e::{contains, example, repository};
use serde_json::Value;

use crate::rig;

const SHOP: &str = "shop-elasticsearch.yaml";

#[test]
fn check_points_to_the_line_and_suggests_the_nearest_name() {
    let rig = rig();
    for (change, expected) in [
        (("paths:", "path:"), "-:13: spec.sources[1].file: unknown field `path`"),
        (("hosts:", "Host:"), "did you mean `hosts`?"),
        (("(?<thread>", "((?<thread>"), "-:18: spec.transforms[0].regex.pattern: is not a valid regular expression"),
        (("name: files", "name: output"), "-:12: spec.sources[1].name: \"output\" is used twice"),
        (("  sinks:", "\tsinks:"), "-:20: this line is indented with a tab"),
        (("port: 41414", "port: 414141"), "-:15: spec.sources[2].avro.port"),
    ] {
        let ended = rig.call("check -f -", example(SHOP, &[change]));
        assert_eq!(ended.code, 1);
        contains(ended.err, expected).unwrap();
    }
    contains(rig.call("check -f - --cluster", example("host-relay.yaml", &[])).err, "runs on plain hosts only")
        .unwrap();
    contains(
        rig.call("check -f -", example("log4j-hbase.yaml", &[("-${millrace.id}", "")])).err,
        "two events can get the same key",
    )
    .unwrap();
}

#[test]
fn test_gives_the_same_documents_and_summary_however_its_files_were_saved() {
    let rig = rig();
    let sample =
        "2026-12-14 09:00:00,123 [main] ERROR a.B - 支払い\njava.io.IOException: x\n\tat a.B.c(B.java:3)\nplain\n";
    let saves: [fn(&str) -> Vec<u8>; 4] = [
        |text| text.into(),
        |text| format!("\u{feff}{}", text.replace('\n', "\r\n")).into(),
        |text| format!("\n\n{}", text.trim_end()).into(),
        |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ];
    for save in saves {
        rig.write("pipeline.yaml", save(&example(SHOP, &[])));
        let ended = rig.call("test -f pipeline.yaml", save(sample));
        let documents: Vec<Value> = ended.out.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        assert_eq!(documents[0]["message"], "支払い\njava.io.IOException: x\n\tat a.B.c(B.java:3)");
        assert_eq!((&documents[0]["level"], &documents[1]["message"]), (&"ERROR".into(), &"plain".into()));
        contains(&ended.err, "2 events: 1 parsed, 1 not parsed, 0 dropped").unwrap();
        contains(&ended.err, "sink search gets 2\n  1 in shop-2026.12.14\n").unwrap();
    }
}

#[test]
fn kibanas_objects_refer_to_each_other_and_cover_the_sinks_indices() {
    let objects: Vec<Value> = rig()
        .call("export kibana -f -", example(SHOP, &[]))
        .out
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    let of_type = |kind: &str| objects.iter().find(|object| object["type"] == kind).unwrap();
    assert_eq!(of_type("index-pattern")["attributes"]["title"], "*-2*.*.*");
    assert!(!of_type("dashboard")["references"].as_array().unwrap().is_empty());
    for reference in objects.iter().filter_map(|object| object["references"].as_array()).flatten() {
        assert!(
            objects.iter().any(|object| (&object["id"], &object["type"]) == (&reference["id"], &reference["type"]))
        );
    }
}

/// A block marked `yaml spec` is part of a spec, and is filled up to a whole pipeline.
#[test]
fn every_pipeline_in_the_examples_and_the_docs_is_valid() {
    let rig = rig();
    let mut checked = 0;
    let mut check = |text: &str| {
        let ended = rig.call("check -f -", text);
        assert!(ended.code == 0 && ended.err.is_empty(), "{text}\n{}", ended.err);
        checked += 1;
    };
    let files = ["examples", "docs"].iter().flat_map(|folder| rig.files(repository().join(folder)));
    for file in files.chain([repository().join("README.md")]) {
        let text = std::fs::read_to_string(&file).unwrap();
        if file.extension().unwrap() == "yaml" && text.contains("kind: LogPipeline") {
            check(&text);
        }
        for (kind, block) in text.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n')) {
            let fillers = ["sources: [{name: a, stdout: {}}]", "sinks: [{name: b, console: {}}]", "selector: {}"];
            let lines = block.lines().chain(fillers.into_iter().filter(|it| !block.contains(&it[..6])));
            let heading = "apiVersion: millrace.dev/v1alpha1\nkind: LogPipeline\nmetadata: {name: a}\nspec:\n";
            match kind {
                "yaml" if block.contains("kind: LogPipeline") => check(block),
                "yaml spec" => check(&lines.fold(heading.to_owned(), |all, line| format!("{all}  {line}\n"))),
                _ => {}
            }
        }
    }
    assert!(checked > 10);
}

/// Each is given `--help`, so that its flags are parsed and nothing is run.
#[test]
fn every_command_in_the_docs_and_the_help_has_flags_that_exist() {
    let rig = rig();
    let pages = rig.files(repository().join("docs")).into_iter().chain([repository().join("README.md")]);
    let mut text: String = pages.map(|page| std::fs::read_to_string(page).unwrap()).collect();
    let overview = rig.call("--help", "").out;
    for command in overview
        .lines()
        .filter_map(|line| line.strip_prefix("  ")?.split(' ').next())
        .filter(|it| it.starts_with(char::is_lowercase) && *it != "help")
    {
        let help = rig.call(&format!("{command} --help"), "").out;
        text += help.split_once("Example").unwrap_or_else(|| panic!("{command} has no example")).1;
    }
    let commands =
        text.lines().filter_map(|line| line.trim_start().trim_start_matches("kubectl ").strip_prefix("millrace "));
    for command in commands.map(|line| line.split(['|', '>', '#', '<']).next().unwrap()) {
        contains(rig.shell(&format!("{} {command} --help", env!("CARGO_BIN_EXE_millrace"))), "Usage:").unwrap();
    }
}
