//! What a newcomer meets first: help, `init` and `doctor`.

use crate::support::Lab;

#[test]
fn every_command_has_an_example() {
    let (lab, mut commands, mut seen) = (Lab::new(), vec![String::new()], 0);
    while let Some(command) = commands.pop() {
        let help = lab.factory(&format!("{command} --help")).exits(0).stdout;
        assert!(
            command.is_empty()
                || help
                    .split("Example")
                    .nth(1)
                    .is_some_and(|example| example.contains(&format!("factory{command}"))),
            "{command}"
        );
        let listed = help
            .lines()
            .skip_while(|line| *line != "Commands:")
            .skip(1)
            .take_while(|line| !line.is_empty());
        commands.extend(
            listed
                .filter_map(|line| line.split_whitespace().next())
                .filter(|name| *name != "help")
                .map(|name| format!("{command} {name}")),
        );
        seen += 1;
    }
    assert!(seen > 30, "{seen}");
    lab.factory("completions bash").exits(0).prints("--score-margin");
}

#[test]
fn the_doctor_passes_a_new_lab_and_names_each_fault_without_showing_a_key() {
    let mut lab = Lab::new();
    lab.factory("init").exits(0).says(".github/workflows/factory-nightly.yml");
    lab.factory("doctor").exits(0).prints("30 load");
    lab.factory("nightly --dry-run").exits(0).prints("sim/cedar-base");

    lab.write("harnesses/other/harness.toml", "\nmax_trns = 3");
    lab.write(
        "factory.toml",
        "[nightly]\nmodels = ['anthropic/claude-haiku-5-5', 'openai/gpt-6-sol']",
    );
    lab.env = vec![
        ("OPENAI_API_KEY", "the-key-itself".to_owned()),
        ("DOCKER_HOST", format!("unix://{}", lab.path("none.sock").display())),
    ];
    let ran = lab
        .factory("doctor --format csv")
        .exits(1)
        .prints("Docker,failed")
        .prints("ANTHROPIC_API_KEY")
        .prints("model openai/gpt-6-sol,ok")
        .prints("max_turns");
    assert!(!ran.stdout.contains("the-key-itself"));
}

#[test]
fn a_new_labs_night_suits_its_agent_and_the_doctor_sees_one_that_does_not() {
    let lab = Lab::new();
    lab.factory("init -a codex").exits(0);
    lab.factory("nightly --dry-run").exits(0).prints("sim/birch-base");
    lab.write("factory.toml", lab.read("factory.toml").replace("birch", "aster"));
    lab.factory("doctor").exits(1).prints("speaks responses");
}
