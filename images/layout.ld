/* Drops the unwind tables of Rust code. The C library keeps its own, as asking for a backtrace would abort without them. */
SECTIONS { /DISCARD/ : { *.rcgu.o(.eh_frame) } } INSERT BEFORE .eh_frame_hdr;

/* The kernel maps a program in large pieces, so the code that no agent runs is kept together, and out of its memory. */
SECTIONS {
  .text.not_for_agents : {
    *sqlite3.o(.text .text.*)
    *(.text.*nodeseed?addons* .text.*nodeseed?backup* .text.*nodeseed?datastore* .text.*nodeseed?import*
      .text.*nodeseed?keeper* .text.*nodeseed?operator*
      .text.*k8s_openapi*..apps..* .text.*k8s_openapi*pod_spec* .text.*k8s_openapi*volume*
      .text._ZN3age* .text.*aho_corasick* .text.*annotate_snippets* .text.*clap_complete* .text.*crypto_bigint*
      .text.*crypto_primes* .text.*minijinja* .text.*ml_kem* .text.*mysql_* .text.*postgres* .text.*regex_automata*
      .text.*regex_syntax* .text.*rusty_s3*)
  }
} INSERT AFTER .text;
