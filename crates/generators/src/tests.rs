use serde_json::{Value, json};

use super::*;

const STACKS: [(&str, &str); 4] = [
    ("stacks/app/main.tf", ""),
    ("stacks/network/main.tf", ""),
    ("stacks/docs/README.md", ""),
    ("stacks/.hidden/main.tf", ""),
];

/// `spec` is YAML for all but the source.
fn try_with(files: &[(&str, &str)], spec: &str) -> Result<Generated, String> {
    let dir = tempfile::tempdir().unwrap();
    for (name, text) in files {
        std::fs::create_dir_all(dir.path().join(name).parent().unwrap()).unwrap();
        std::fs::write(dir.path().join(name), text).unwrap();
    }
    let text = format!(
        "{{apiVersion: nigari.dev/v1alpha1, kind: TerraformSet, metadata: {{name: s, namespace: home}}, \
         spec: {{git: {{url: 'https://git.example/a'}}, {spec}}}}}"
    );
    generate(&parse_set(&text)?, &Files::at(dir.path()), &Discovered::new())
}

/// One member for each `app/*.yaml`, with `fields` in its spec.
fn of_files(files: &[(&str, &str)], fields: &str) -> Generated {
    let spec = format!(
        "generators: [{{files: {{include: ['app/*.yaml', 'app/*.json']}}}}], template: {{metadata: \
         {{name: '<< base .file | replace \".\" \"-\" >>'}}, spec: {{interval: 1h, path: app, {fields}}}}}"
    );
    try_with(&[files, &[("app/main.tf", "")]].concat(), &spec).unwrap()
}

fn names(generated: &Generated) -> Vec<&str> {
    generated.members.iter().map(|it| it.key.name.as_str()).collect()
}

fn faults(generated: &Generated) -> Vec<String> {
    generated.faults.iter().map(ToString::to_string).collect()
}

fn spec(member: &Member) -> Value {
    serde_json::from_str::<Value>(&member.manifest).unwrap()["spec"].take()
}

#[test]
fn a_matrix_gives_each_module_in_each_stage_after_its_dependencies() {
    let set = r#"
        generators: [{matrix: [{directories: {include: [stacks/*]}}, {list: [{env: dev}, {env: prod}]}]}],
        template: {
          metadata: {name: "<< .env >>-<< .name >>", labels: {env: "<< .env >>"}},
          spec: {interval: 1h, path: "<< .path >>", dependsOn: [{name: '<< if eq .name "app" >><< .env >>-network shared<< end >>'}]}},
        stages: [{name: dev, selector: {matchLabels: {env: dev}}}, {name: prod, selector: {matchLabels: {env: prod}}}]"#;
    let generated = try_with(&STACKS, set).unwrap();
    assert_eq!(faults(&generated), [""; 0]);
    assert_eq!(names(&generated), ["dev-network", "prod-network", "dev-app", "prod-app"]);
    let (network, app) = (&generated.members[1], &generated.members[3]);
    assert_eq!((app.stage, app.origin.stack.as_str()), (1, "app"));
    assert_eq!(app.after, [network.key.clone(), network.key.sibling("shared")]);
    assert_eq!(spec(app)["dependsOn"], json!([{ "name": "prod-network" }, { "name": "shared" }]));
    let source = json!({ "url": "https://git.example/a" });
    assert_eq!(spec(network), json!({ "interval": "1h", "path": "stacks/network", "git": source }));
}

#[test]
fn a_glob_may_use_earlier_values_and_exclude_what_is_below_a_directory() {
    let files = [
        ("a/x/main.tf", ""),
        ("a/old/y/main.tf", ""),
        ("b/z/deep/main.tf", ""),
        ("c/w/main.tf", ""),
    ];
    let set = r#"
        generators: [{matrix: [{list: [{top: a}, {top: b}]}, {directories: {include: ["<< .top >>/**"], exclude: ["*/old"], as: it}}]}],
        template: {metadata: {name: '<< join "-" .it.segments >>'}, spec: {interval: 1h, path: "<< .it.path >>"}}"#;
    assert_eq!(names(&try_with(&files, set).unwrap()), ["a-x", "b-z-deep"]);
}

#[test]
fn a_bad_row_names_its_file_and_the_others_go_on() {
    let files = [
        ("app/good.yaml", "size: 2"),
        ("app/lacks.yaml", "other: 1"),
        ("app/broken.yaml", "size: [hunter2"),
        ("app/twice.json", r#"[{"size": 1}, {"size": 2}]"#),
        ("app/Upper.yaml", "size: 1"),
        ("app/word.yaml", "size: many"),
    ];
    let generated = of_files(&files, "parallelism: '<< .size >>'");
    assert_eq!(names(&generated), ["good-yaml"]);
    assert_eq!(spec(&generated.members[0])["parallelism"], 2);
    let all = faults(&generated).join("\n");
    for part in [
        "app/broken.yaml: ",
        "app/lacks.yaml (lacks-yaml): spec.parallelism: the key size is missing",
        "app/twice.json (twice-json): 2 rows give this name",
        "app/Upper.yaml (Upper-yaml): \"Upper-yaml\" is no name",
        "app/word.yaml (word-yaml): spec.parallelism is \"many\", and must be a whole number",
    ] {
        assert!(all.contains(part), "{part} is not in {all}");
    }
    assert!(!all.contains("hunter2"));
}

#[test]
fn a_missing_key_fails_in_any_function_but_those_that_test_for_it() {
    let value = |action: &str| {
        let generated = of_files(&[("app/a.yaml", "")], &format!("workspace: 'x<< {action} >>'"));
        generated.members.first().map(|it| spec(it)["workspace"].clone())
    };
    for action in [".absent", ".absent | quote", "printf \"%v\" .absent", "cat .absent", ".a.b"] {
        assert_eq!(value(action), None, "{action}");
    }
    assert_eq!(value(".absent | default \"y\""), Some("xy".into()));
    assert_eq!(value("with .absent >>y<< end"), Some("x".into()));
}

#[test]
fn a_files_values_are_filled_in_as_they_are_written() {
    let texts = ["1.10", "012345678901", "0x1F", "1e3", "no", "2026-01-02", "12", "true", "1_000"];
    for text in texts {
        let file = format!("\u{feff}# Saved on Windows.\r\nnested:\r\n  - value: {text}\r\n");
        let fields = "vars: [{name: v, value: '<< (first .nested).value >>'}]";
        let generated = of_files(&[("app/a.yaml", &file)], fields);
        assert_eq!(faults(&generated), [""; 0]);
        assert_eq!(spec(&generated.members[0])["vars"][0]["value"], text);
    }
}

#[test]
fn a_json_files_numbers_are_filled_in_as_they_are_written() {
    for text in ["1.10", "1e3", "123456789012345678901", "12", "-0.0"] {
        let file = format!("\u{feff} [{{\"nested\": [{{\"value\": {text} }}]}}]\r\n");
        let fields = "vars: [{name: v, value: '<< (first .nested).value >>'}]";
        let generated = of_files(&[("app/a.json", &file)], fields);
        assert_eq!(spec(&generated.members[0])["vars"][0]["value"], text);
    }
}

#[test]
fn fuzzed_rows_are_the_same_when_written_as_json_and_read_again() {
    let yaml = "- &a {name: é, v: 1.10, n: [1, {b: true, c: ~}]}\n- <<: *a\n  id: '012'\n";
    let json = r#"[{"name": "\u00e9", "v": 1.10, "n": [1, {"b": true, "c": null}]}]"#;
    nigari_testing::text(&[yaml, json], |text| {
        for rows in ["a.yaml", "a.json"].into_iter().flat_map(|name| data::rows_in(name, text)) {
            assert_eq!(data::rows_in("a.json", &json!(rows).to_string()), Ok(rows));
        }
    });
}

#[test]
fn a_manifest_is_read_from_a_list_and_refused_for_its_kind_or_its_size() {
    let set = |kind: &str, generators: usize| {
        let spec = json!({
            "git": { "url": "https://git.example/a" },
            "generators": vec![json!({ "list": [] }); generators],
            "template": { "metadata": { "name": "a" }, "spec": {} },
        });
        json!({ "apiVersion": "nigari.dev/v1alpha1", "kind": kind, "metadata": { "name": "s" }, "spec": spec })
    };
    let said = |manifest: Value| parse_set(&manifest.to_string()).err();
    assert_eq!(said(json!({ "kind": "List", "items": [set("TerraformSet", 64)] })), None);
    assert_eq!(
        said(set("Terraformset", 1)).unwrap(),
        "its kind is Terraformset; did you mean TerraformSet?"
    );
    assert_eq!(
        said(set("TerraformSet", 65)).unwrap(),
        "spec.generators has 65 items, and may have 64"
    );
}

#[test]
fn rows_may_share_one_anchor_but_aliases_cannot_multiply_without_end() {
    let file = "- &usual {size: 1}\n".to_owned() + &"- {<<: *usual, name: a}\n".repeat(2000);
    assert_eq!(data::rows_in("a.yaml", &file).unwrap()[2000]["size"], 1);
    let level = |it| format!("a{}: &a{0} [{}]\n", it + 1, format!("*a{it},").repeat(10));
    let file = "a0: &a0 x\n".to_owned() + &String::from_iter((0..12).map(level));
    assert!(data::rows_in("a.yaml", &file).is_err());
}

#[test]
fn the_repository_chooses_no_account_or_namespace_and_writes_no_code() {
    let file = [(
        "app/a.yaml",
        r#"{who: admin, key: 'a" } x { "', run: '${{ .secret }}', yaml: "a\nb: c"}"#,
    )];
    for (fields, why) in [
        ("serviceAccountName: '<< .who >>'", "may not choose it"),
        ("serviceAccountName: '<< .who | default \"x\" >>'", "may not choose it"),
        ("dependsOn: [{name: a, namespace: '<< .name >>'}]", "may not choose it"),
        ("backendConfig: {customConfiguration: 'key = \"<< .key >>\"'}", "has a quote"),
        ("values: {a: '<< .run >>'}", "which would run"),
        ("varsFrom: [{kind: Secret, name: '<< repeat 20000 \"a \" >>'}]", "name fewer"),
    ] {
        let all = faults(&of_files(&file, fields));
        assert!(all.len() == 1 && all[0].contains(why), "{fields}: {all:?}");
    }
    let generated = of_files(&file, "vars: [{name: v, value: {namespace: '<< .yaml >>'}}]");
    assert_eq!(spec(&generated.members[0])["vars"][0]["value"], json!({ "namespace": "a\nb: c" }));

    let listed = r#"generators: [{list: [{team: shop}]}], template: {metadata: {name: a, namespace: "<< .team >>"},
        spec: {interval: 1h, path: stacks/app, serviceAccountName: "<< .team >>"}}"#;
    assert_eq!(try_with(&STACKS, listed).unwrap().members[0].key.to_string(), "shop/a");
}

#[test]
fn a_member_needs_one_stage_and_dependencies_that_can_come_first() {
    let set = r#"
        generators: [{list: [{n: a, env: dev, after: b}, {n: b, env: dev, after: a}, {n: c, env: dev, after: d},
                             {n: d, env: prod, after: ""}, {n: e, env: test, after: ""}]}],
        template: {metadata: {name: "<< .n >>", labels: {env: "<< .env >>"}},
                   spec: {interval: 1h, path: stacks/app, dependsOn: [{name: "<< .after >>"}]}},
        stages: [{name: dev, selector: {matchLabels: {env: dev}}}, {name: prod, selector: {matchLabels: {env: prod}}}]"#;
    let generated = try_with(&STACKS, set).unwrap();
    assert_eq!(names(&generated), ["d"]);
    let starts =
        ["e: no stage selects", "c: it depends on d", "a: its dependencies lead", "b: its"];
    let all = faults(&generated);
    assert!(
        all.len() == 4 && all.iter().zip(starts).all(|(it, start)| it.starts_with(start)),
        "{all:?}"
    );
}

#[test]
fn a_fault_of_the_set_itself_is_refused_with_its_remedy() {
    let many = json!(Vec::from_iter((0..80).map(|at| json!({ "a": at })))).to_string();
    let too_many = format!("{{matrix: [{{list: {many}}}, {{list: {}}}]}}", many.replace('a', "b"));
    let one = "{list: [{}]}";
    for (generator, fields, rest, why) in [
        (one, "intervall: 1h", "", "did you mean interval?"),
        (one, "git: {url: x}", "", "members have the set's source"),
        (one, "path: '<< env \"HOME\" >>'", "", "there is no function env"),
        (one, "path: '<< now >>'", "", "there is no function now"),
        (one, "path: '<< .a'", "", "not closed with >>"),
        (one, "values: {'<< .a >>': b}", "", "only values are filled"),
        (one, "", ", stages: [{name: a, selector: {}, soak: 1h}]", "nothing soaks before it"),
        (one, "", ", stages: [{name: a, selector: {}, manuel: true}]", "did you mean manual?"),
        ("{}", "", "", "exactly one of"),
        ("{directories: {include: ['../*']}}", "", "", "leaves the source"),
        (&too_many, "", "", "over 5000 members"),
        (
            "{list: [{}, {}, {}, {}, {}, {}]}",
            "path: '<< repeat 4000000 \"x\" >>'",
            "",
            "MiB in all",
        ),
    ] {
        let set = format!(
            "generators: [{generator}], template: {{metadata: {{name: a}}, spec: {{{fields}}}}}{rest}"
        );
        let refusal = try_with(&STACKS, &set).unwrap_err();
        assert!(refusal.contains(why), "{refusal}");
    }
}

#[test]
fn units_are_discovered_for_each_listed_runner_and_their_cycle_is_named() {
    let dir = tempfile::tempdir().unwrap();
    for unit in ["live/net", "live/App_1", "live/old"] {
        std::fs::create_dir_all(dir.path().join(unit)).unwrap();
        std::fs::write(dir.path().join(unit).join("terragrunt.hcl"), "").unwrap();
    }
    let set = parse_set(
        "{apiVersion: nigari.dev/v1alpha1, kind: TerraformSet, metadata: {name: s, namespace: home}, spec: {
          git: {url: 'https://git.example/a'},
          generators: [{matrix: [{list: [{env: a}, {env: b}]}, {terragrunt: {root: ./live/, exclude: ['*/old']}}]}],
          template: {metadata: {name: '<< .env >>-<< .slug >>'}, spec: {interval: 1h, serviceAccountName: '<< .env >>',
            runnerPodTemplate: {spec: {env: [{name: UNIT, value: '<< .path >>'}, {name: A, value: b}]}}}}}}",
    )
    .unwrap();
    let files = Files::at(dir.path());
    let needed = discoveries(&set, &files).unwrap();
    let specs =
        Vec::from_iter(needed.iter().map(|it| serde_json::json!(it.object(&set).unwrap().spec)));
    assert_eq!(
        [&specs[0]["serviceAccountName"], &specs[1]["serviceAccountName"], &specs[0]["path"]],
        ["a", "b", "live"]
    );
    assert_eq!(
        specs[0]["runnerPodTemplate"]["spec"]["env"],
        serde_json::json!([{ "name": "A", "value": "b" }])
    );

    let with = |net_needs: &str| {
        let unit = |path: &str, needs: &str| Unit {
            path: path.into(),
            dependencies: vec![needs.into()],
            is_excluded: false,
        };
        let units =
            vec![unit("live/App_1", "live/net"), unit("live/net", net_needs), unit("live/old", "")];
        generate(&set, &files, &needed.iter().map(|it| (it.clone(), units.clone())).collect())
            .unwrap()
    };
    let members = with("elsewhere").members;
    let links = members.iter().map(|it| {
        format!("{}<{}", it.key.name, String::from_iter(it.after.iter().map(|it| &*it.name)))
    });
    assert_eq!(Vec::from_iter(links), ["a-net<", "b-net<", "a-app-1<a-net", "b-app-1<b-net"]);
    assert!(with("live/App_1").faults[0].why.contains("the cycle a-app-1 -> a-net -> a-app-1;"));
}

#[test]
fn units_are_not_searched_with_another_account_than_the_templates() {
    let dir = tempfile::tempdir().unwrap();
    let set = parse_set(
        "{apiVersion: nigari.dev/v1alpha1, kind: TerraformSet, metadata: {name: s, namespace: home}, spec: {
          git: {url: 'https://git.example/a'}, generators: [{matrix: [{terragrunt: {}}, {list: [{env: a}]}]}],
          template: {metadata: {name: '<< .env >>-<< .slug >>'},
            spec: {interval: 1h, serviceAccountName: admin, plan: {serviceAccountName: '<< .env >>'}}}}}",
    );
    let refusal = discoveries(&set.unwrap(), &Files::at(dir.path())).unwrap_err();
    assert!(refusal.contains("plan.serviceAccountName has no value yet"), "{refusal}");
}
