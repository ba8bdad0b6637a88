//! The service and the two scripts that people expect beside k3s.

use super::layout;
use crate::distro::LocalNode;
use nodeseed_core::model::facts::Init;
use nodeseed_core::model::step::Step;
use std::path::Path;

pub(crate) fn steps(node: &LocalNode, program: &Path) -> Vec<Step> {
    let (name, init, bin_dir) = (layout::service(node.role), node.facts.init, &node.facts.bin_dir);
    let fill = |template: &str| {
        template
            .replace("@SERVICE@", name)
            .replace("@ROLE@", node.role.name())
            .replace("@PROGRAM@", &program.to_string_lossy())
            .replace("@ENV_FILE@", &layout::env_file(node.role, init))
            // The one value that is the user's; the template has it in single quotes.
            .replace("@DATA_DIR@", &layout::data_dir(node).replace('\'', r"'\''"))
    };
    let mut steps = vec![
        Step::file(bin_dir.join(layout::KILLALL), 0o755, fill(include_str!("files/killall.sh"))),
        Step::file(
            bin_dir.join(format!("{name}-uninstall.sh")),
            0o755,
            fill(include_str!("files/uninstall.sh")),
        ),
    ];
    match init {
        Init::Systemd => {
            let unit = fill(include_str!("files/k3s.service"));
            steps.push(Step::file(format!("/etc/systemd/system/{name}.service"), 0o644, unit));
        }
        Init::OpenRc => steps.extend([
            Step::file(format!("/etc/init.d/{name}"), 0o755, fill(include_str!("files/k3s.openrc"))),
            Step::file(format!("/etc/logrotate.d/{name}"), 0o644, fill(include_str!("files/k3s.logrotate"))),
        ]),
    }
    steps
}
