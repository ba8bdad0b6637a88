//! The clouds, against doubles.

use crate::machine::Machine;
use crate::machine::metadata::*;
use base64::prelude::{BASE64_STANDARD, Engine};
use nodeseed::cloud::{Cloud, Instance, Platform};
use nodeseed_core::problem::Problem;
use nodeseed_core::spec::{Pool, Span};
use serde_json::json;

fn cloud(provider: Provider) -> (Cloud, MetadataDouble) {
    let (machine, double) = Machine::at(provider);
    (Cloud::detect(&machine.host()).unwrap(), double)
}

#[tokio::test]
async fn each_cloud_gives_its_user_data_and_describes_the_instance() {
    let azure = "azure:///subscriptions/s/resourceGroups/shop/providers/Microsoft.Compute/virtualMachineScaleSets/Workers/virtualMachines/3";
    for (provider, expected) in [
        (Provider::Aws, ["i-0abc", "m7i.large", "eu-west-1b", "eu-west-1", "aws:///eu-west-1b/i-0abc"]),
        (
            Provider::Gcp,
            ["worker-x1", "e2-medium", "us-central1-a", "us-central1", "gce://shop/us-central1-a/worker-x1"],
        ),
        (Provider::Azure, ["02aab8a4", "Standard_D2s_v5", "westeurope-2", "westeurope", azure]),
        (Provider::Hetzner, ["42", "", "fsn1-dc14", "fsn1", "hcloud://42"]),
        (Provider::DigitalOcean, ["2756294", "", "", "nyc3", "digitalocean://2756294"]),
        (Provider::OpenStack, ["d8e02d56", "m1.small", "rack 4", "", "openstack:///d8e02d56"]),
    ] {
        let (cloud, double) = cloud(provider);
        assert_eq!(double.requests(), 0, "detection asks nobody");
        let Instance { id, instance_type, zone, region, provider_id } = cloud.instance().await.unwrap();
        assert_eq!([id, instance_type, zone, region, provider_id], expected);
        assert_eq!(cloud.user_data().await.unwrap(), None, "{provider:?}");
        assert!(cloud.in_service().await.unwrap() && cloud.termination_notice().await.unwrap().is_none());

        let bytes = b"\x1f\x8b\xff not text\n".to_vec();
        let served =
            if provider == Provider::Azure { BASE64_STANDARD.encode(&bytes).into() } else { bytes.clone() };
        double.set(provider.user_data_path(), served);
        double.expire_tokens();
        assert_eq!(cloud.user_data().await.unwrap(), Some(bytes), "{provider:?}");
        double.refuse_with(Some(503));
        assert!(cloud.user_data().await.unwrap_err().to_string().contains("answered 503"));
    }
}

#[tokio::test]
async fn a_service_that_is_off_or_not_ready_is_not_taken_for_one_without_user_data() {
    let (aws, double) = cloud(Provider::Aws);
    double.refuse_with(Some(403));
    assert!(
        Problem::of(&aws.user_data().await.unwrap_err())
            .fix
            .unwrap()
            .contains("switch the metadata service on")
    );
    assert!(aws.in_service().await.is_err() && aws.termination_notice().await.is_err());
    let (azure, double) = cloud(Provider::Azure);
    double.refuse_with(Some(404));
    assert!(azure.user_data().await.is_err());
}

#[test]
fn only_the_firmware_of_a_machine_names_its_cloud() {
    let detect = |files: &[(&str, &str)]| {
        let machine = Machine::new();
        files.iter().for_each(|(path, text)| machine.write(&path.replace("dmi", "/sys/class/dmi/id"), text));
        Cloud::detect(&machine.host()).map(|cloud| cloud.platform)
    };
    assert_eq!(detect(&[("/etc/nodeseed/metadata-url", "http://127.0.0.1:1")]), None);
    assert_eq!(
        detect(&[("dmi/sys_vendor", "Microsoft Corporation"), ("dmi/product_name", "Virtual Machine")]),
        None
    );
    assert_eq!(detect(&[("dmi/sys_vendor", "QEMU"), ("dmi/product_serial", "ec2e1916")]), None);
    assert_eq!(detect(&[("dmi/sys_vendor", "Xen"), ("dmi/product_serial", "EC2E1916")]), Some(Platform::Aws));
    assert_eq!(detect(&[("dmi/chassis_asset_tag", "OpenTelekomCloud")]), Some(Platform::OpenStack));
    assert_eq!(detect(&[("dmi/sys_vendor", "Amazon EC2")]), Some(Platform::Aws));
    assert_eq!(detect(&[("dmi/sys_vendor", "Amazon EC2"), ("/run/systemd/container", "lxc")]), None);
}

#[tokio::test]
async fn aws_tells_of_warm_pools_scale_in_and_spot_interruptions() {
    let (cloud, double) = cloud(Provider::Aws);
    for (state, in_service, is_ending) in [
        ("Warmed:Stopped", false, true),
        ("Warmed:Running", false, true),
        ("Warmed:Hibernated", false, true),
        ("Warmed:Terminated", false, true),
        ("Terminated", true, true),
        ("Standby", true, false),
        ("InService", true, false),
    ] {
        double.set(AWS_LIFECYCLE_STATE, state);
        assert_eq!(cloud.in_service().await.unwrap(), in_service, "{state}");
        assert_eq!(cloud.termination_notice().await.unwrap().is_some(), is_ending, "{state}");
    }
    for (action, is_ending) in [("hibernate", false), ("stop", true), ("terminate", true)] {
        double.set(AWS_SPOT_ACTION, json!({"action": action, "time": "2026-09-18T08:22:00Z"}).to_string());
        let expected = format!("AWS will {action} this spot instance at 2026-09-18T08:22:00Z");
        assert_eq!(
            cloud.termination_notice().await.unwrap().map(|it| it.reason),
            is_ending.then_some(expected)
        );
    }
}

#[tokio::test]
async fn an_aws_instance_is_not_in_service_while_its_state_may_yet_be_published() {
    let (machine, double) = Machine::at(Provider::Aws);
    let cloud = Cloud::detect(&machine.host()).unwrap();
    for (uptime, in_service) in [("12.5 20.0\n", false), ("75.0 140.0\n", true)] {
        machine.write("/proc/uptime", uptime);
        assert_eq!(cloud.in_service().await.unwrap(), in_service, "{uptime}");
    }
    double.set("/latest/meta-data/tags/instance/aws:autoscaling:groupName", "workers");
    assert!(!cloud.in_service().await.unwrap());
}

#[tokio::test]
async fn gcp_and_azure_tell_only_of_this_machines_end() {
    let (gcp, double) = cloud(Provider::Gcp);
    double.set("/computeMetadata/v1/instance/maintenance-event", "MIGRATE_ON_HOST_MAINTENANCE");
    assert_eq!(gcp.termination_notice().await.unwrap(), None);
    double.set(GCP_PREEMPTED, "TRUE");
    let notice = gcp.termination_notice().await.unwrap().unwrap();
    assert!(notice.reason.contains("preempted") && notice.deadline < Span::Seconds(30));

    let (azure, double) = cloud(Provider::Azure);
    for (kind, name, is_ending) in [
        ("Freeze", AZURE_NAME, false),
        ("Reboot", AZURE_NAME, false),
        ("Redeploy", AZURE_NAME, false),
        ("Terminate", "workers_31", false),
        ("Terminate", AZURE_NAME, true),
        ("Preempt", AZURE_NAME, true),
    ] {
        let neighbours = json!({"EventType": "Preempt", "Resources": ["workers_0"]});
        let event = json!({"EventType": kind, "Resources": ["workers_1", name], "NotBefore": ""});
        double.set(AZURE_EVENTS, json!({"Events": [neighbours, event]}).to_string());
        assert_eq!(azure.termination_notice().await.unwrap().is_some(), is_ending, "{kind} {name}");
    }
}

#[test]
fn the_instance_feeds_names_labels_and_the_provider_id() {
    let instance = Instance { region: "two words".into(), ..Instance::example() };
    let settings = json!({
        "name": "{zone}-{instanceId}-{id}", "providerId": "{providerId}",
        "labels": {"node.kubernetes.io/instance-type": "mine"},
    });
    let mut pool: Pool = serde_json::from_value(settings).unwrap();
    assert!(Instance::is_needed_by(&pool));
    assert!(Instance::default().fill(&mut pool.clone()).unwrap_err().to_string().contains("no {instanceId}"));
    instance.fill(&mut pool).unwrap();
    instance.label(&mut pool);
    assert_eq!(pool.name.unwrap(), "example-zone-i-0123456789abcdef0-{id}");
    assert_eq!(pool.provider_id.unwrap(), instance.provider_id);
    let labels =
        json!({"node.kubernetes.io/instance-type": "mine", "topology.kubernetes.io/zone": "example-zone"});
    assert_eq!(json!(pool.labels), labels);
}

#[test]
fn a_clone_does_not_take_the_kept_instance_for_itself() {
    let machine = Machine::new();
    machine.write("/etc/machine-id", "one");
    Instance::example().keep(&machine.host()).unwrap();
    assert_eq!(Instance::kept(&machine.host()), Some(Instance::example()));
    machine.write("/etc/machine-id", "other");
    assert_eq!(Instance::kept(&machine.host()), None);
}
