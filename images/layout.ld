/* Drops the unwind tables of Rust code. The C library keeps its own, as asking for a backtrace would abort without them. */
SECTIONS { /DISCARD/ : { *.rcgu.o(.eh_frame) } } INSERT BEFORE .eh_frame_hdr;

/* The kernel maps a program in large pieces, so the code that no agent runs is kept together, and out of its memory. */
SECTIONS {
  .text.not_for_agents : {
    *sqlite3.o(.text .text.*)
    *(.text.*nodeseed?addons* .text.*nodeseed?backup* .text.*nodeseed?datastore*
      .text.*nodeseed?import* .text.*nodeseed?operator*
      .text.*aho_corasick* .text.*crypto_bigint* .text.*crypto_primes* .text.*minijinja* .text.*mysql_*
      .text.*postgres* .text.*regex_automata* .text.*regex_syntax*)
  }
} INSERT AFTER .text;
