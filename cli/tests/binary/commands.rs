//! `check`, `test` and `export`, and every pipeline in the examples and the docs.

use millrace_e2e::{Guide, Rig, contains, example, repository};
use serde_json::Value;

use crate::rig;

const SHOP: &str = "shop-elasticsearch.yaml";

fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn check_points_to_the_line_and_suggests_the_nearest_name() {
    let rig = rig();
    for (change, expected) in [
        (("paths:", "path:"), "-:13: spec.sources[1].file: unknown field `path`"),
        (("hosts:", "Host:"), "did you mean `hosts`?"),
        (
            ("parse: {zone: UTC}", "regex: {pattern: '(('}"),
            "-:17: spec.transforms[0].regex.pattern: is not a valid regular expression",
        ),
        (("name: files", "name: output"), "-:12: spec.sources[1].name: \"output\" is used twice"),
        (("  sinks:", "\tsinks:"), "-:18: this line is indented with a tab"),
        (("port: 41414", "port: 414141"), "-:15: spec.sources[2].avro.port"),
    ] {
        let output = rig.call("check -f -", example(SHOP, &[change]));
        assert_eq!(output.code, 1);
        contains(output.err, expected).unwrap();
    }
}

#[test]
fn check_names_what_cannot_run_in_a_cluster() {
    let output = rig().call("check -f - --cluster", example("host-relay.yaml", &[]));
    contains(output.err, "runs on plain hosts only").unwrap();
}

#[test]
fn check_warns_of_a_row_key_without_the_id() {
    let output = rig().call("check -f -", example("log4j-hbase.yaml", &[("-${millrace.id}", "")]));
    contains(output.err, "two events can get the same key").unwrap();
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
        let output = rig.call("test -f pipeline.yaml", save(sample));
        let documents = json_lines(&output.out);
        assert_eq!(documents[0]["message"], "支払い\njava.io.IOException: x\n\tat a.B.c(B.java:3)");
        assert_eq!(documents[0]["level"], "ERROR");
        assert_eq!(documents[1]["message"], "plain");
        contains(&output.err, "2 events: 1 parsed, 1 not parsed, 0 dropped").unwrap();
        contains(&output.err, "sink search gets 2\n  1 in shop-2026.12.14\n").unwrap();
    }
}

#[test]
fn kibanas_objects_refer_to_each_other_and_cover_the_sinks_indices() {
    let objects = json_lines(&rig().call("export kibana -f -", example(SHOP, &[])).out);
    let of_type = |kind: &str| objects.iter().find(|object| object["type"] == kind).unwrap();
    assert_eq!(of_type("index-pattern")["attributes"]["title"], "*-2*.*.*");
    assert!(!of_type("dashboard")["references"].as_array().unwrap().is_empty());
    for reference in objects.iter().filter_map(|object| object["references"].as_array()).flatten() {
        let is_referred_to = |object: &Value| object["id"] == reference["id"] && object["type"] == reference["type"];
        assert!(objects.iter().any(is_referred_to), "{reference}");
    }
}

/// The README, the changelog, and each page of the docs.
fn page_paths(rig: &Rig) -> Vec<std::path::PathBuf> {
    let mut files = rig.files(repository().join("docs"));
    files.retain(|file| file.extension().is_some_and(|extension| extension == "md"));
    files.extend(["README.md", "CHANGELOG.md"].map(|name| repository().join(name)));
    files
}

fn pages(rig: &Rig) -> Vec<String> {
    page_paths(rig).iter().map(|file| rig.read(file)).collect()
}

/// Fills up part of a spec to a whole pipeline.
fn complete_pipeline(spec: &str) -> String {
    let defaults = [("sources", "[{name: a, stdout: {}}]"), ("sinks", "[{name: b, console: {}}]"), ("selector", "{}")];
    let mut pipeline = "apiVersion: millrace.dev/v1alpha1\nkind: LogPipeline\nmetadata: {name: a}\nspec:\n".to_owned();
    for line in spec.lines() {
        pipeline += &format!("  {line}\n");
    }
    for (field, value) in defaults {
        if !spec.lines().any(|line| line.starts_with(&format!("{field}:"))) {
            pipeline += &format!("  {field}: {value}\n");
        }
    }
    pipeline
}

/// Those in a page's code blocks. A block marked `yaml spec` is part of one.
fn pipelines_in(page: &str) -> Vec<String> {
    let blocks = page.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'));
    let pipeline = |(language, block): (&str, &str)| match language {
        "yaml" if block.contains("LogPipeline\nmetadata") => Some(block.to_owned()),
        "yaml spec" => Some(complete_pipeline(block)),
        _ => None,
    };
    blocks.filter_map(pipeline).collect()
}

#[test]
fn every_pipeline_in_the_examples_and_the_docs_is_valid() {
    let rig = rig();
    let mut examples = rig.files(repository().join("examples"));
    examples.retain(|file| file.extension().unwrap() == "yaml");
    let mut pipelines: Vec<_> = examples.iter().map(|file| rig.read(file)).collect();
    pipelines.extend(pages(&rig).iter().flat_map(|page| pipelines_in(page)));
    assert!(pipelines.len() > 10);
    for pipeline in pipelines {
        let output = rig.call("check -f -", &pipeline);
        assert!(output.code == 0 && output.err.is_empty(), "{pipeline}\n{}", output.err);
    }
}

/// Each is given `--help`, so that its flags are parsed and nothing is run.
#[test]
fn every_command_in_the_docs_and_the_help_has_flags_that_exist() {
    let rig = rig();
    let mut text = pages(&rig).concat();
    let overview = rig.call("--help", "").out;
    let first_words = overview.lines().filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    for subcommand in first_words.filter(|word| word.starts_with(char::is_lowercase) && *word != "help") {
        let help = rig.call(&format!("{subcommand} --help"), "").out;
        let (_, examples) = help.split_once("Example").unwrap_or_else(|| panic!("{subcommand} has no example"));
        text += examples;
    }

    let lines = text.lines().map(|line| line.trim_start().trim_start_matches("kubectl "));
    let commands: Vec<_> = lines.filter_map(|line| line.strip_prefix("millrace ")).collect();
    assert!(commands.len() > 10);
    for command in commands {
        let arguments = command.split(['|', '>', '#', '<']).next().unwrap();
        contains(rig.shell(&format!("{} {arguments} --help", env!("CARGO_BIN_EXE_millrace"))), "Usage:").unwrap();
    }
}

#[test]
fn the_guides_sample_gives_the_event_that_it_shows() {
    let (rig, guide) = (rig(), Guide::read("application-files", &[]));
    rig.write("shop.yaml", guide.block("yaml"));
    rig.write("sample.log", guide.block("log"));
    guide.shows(&serde_json::from_str(&rig.call("test -f shop.yaml sample.log", "").out).unwrap()).unwrap();
}

#[test]
fn every_link_in_the_docs_leads_to_a_page_and_a_heading() {
    let rig = rig();
    let anchor = |heading: &str| {
        heading.trim().to_lowercase().replace(' ', "-").replace(|it: char| !it.is_alphanumeric() && it != '-', "")
    };
    let mut broken = Vec::new();
    for page in page_paths(&rig) {
        for link in rig.read(&page).split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0)) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_heading = || {
                rig.read(&target)
                    .lines()
                    .any(|line| line.starts_with('#') && anchor(line.trim_start_matches('#')) == heading)
            };
            if !link.starts_with("http") && !(target.exists() && (heading.is_empty() || has_heading())) {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}
