openapi: 3.1.0
info:
  title: nodeseed seed
  version: "1"
  description: |
    Where a cluster's servers elect a founder, and its nodes fetch their sealed tickets. Objects only grow, and
    both sides ignore fields that they do not know. docs/seed.md has the limits.
security:
  - bearer: []
paths:
  /healthz:
    get:
      operationId: health
      summary: Whether the process serves
      security: []
      responses:
        "200": {$ref: "#/components/responses/Fine"}
        4XX: {$ref: "#/components/responses/Refused"}
  /readyz:
    get:
      operationId: readiness
      summary: Whether the store can be read and written
      security: []
      responses:
        "200": {$ref: "#/components/responses/Fine"}
        4XX: {$ref: "#/components/responses/Refused"}
        "503": {$ref: "#/components/responses/Later"}
  /metrics:
    get:
      operationId: metrics
      summary: Prometheus metrics; with `monitorListen`, served only there
      security: []
      responses:
        "200":
          description: The metrics.
          content:
            application/openmetrics-text: {}
        4XX: {$ref: "#/components/responses/Refused"}
  /v1/clusters/{id}:
    parameters:
      - $ref: "#/components/parameters/id"
    get:
      operationId: view
      summary: The cluster as the caller's role may see it
      description: Comes at once unless its tag is `seen`; then when it changes, `wait` passes, or the seed stops.
      parameters:
        - {name: seen, in: query, schema: {type: string}}
        - name: wait
          in: query
          description: Seconds. More than 55 counts as 55.
          schema: {type: integer, minimum: 0, default: 55}
        - {name: node, in: query, description: Adds this node's inbox., schema: {type: string}}
        - {name: heard, in: query, description: The wait also ends when the inbox has another tag., schema: {type: string}}
      responses:
        "200":
          description: The view.
          headers:
            Retry-After:
              description: Seconds until this waiter's turn to come back, when the seed stops.
              schema: {type: integer, minimum: 0}
          content:
            application/json:
              schema: {$ref: "#/components/schemas/View"}
        "400": {$ref: "#/components/responses/Refused"}
        "401": {$ref: "#/components/responses/Refused"}
        "429": {$ref: "#/components/responses/Later"}
        "431": {$ref: "#/components/responses/Refused"}
        "503": {$ref: "#/components/responses/Later"}
  /v1/clusters/{id}/actions:
    parameters:
      - $ref: "#/components/parameters/id"
    post:
      operationId: act
      summary: One step of the rules of founding; `open` and `close` are the admin's, the rest are the servers'
      description: Every action bears repeating, at any replica.
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Request"}
            examples:
              claim: {value: {action: claim, node: a, attempt: first, era: 1}}
              freeSlot: {value: {action: freeSlot, node: a}}
      responses:
        "200":
          description: Done, and durable.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Accepted"}
        "400": {$ref: "#/components/responses/Refused"}
        "401": {$ref: "#/components/responses/Refused"}
        "403": {$ref: "#/components/responses/Refused"}
        "408": {$ref: "#/components/responses/Refused"}
        "409": {$ref: "#/components/responses/Refused"}
        "413": {$ref: "#/components/responses/Refused"}
        "429": {$ref: "#/components/responses/Later"}
        "431": {$ref: "#/components/responses/Refused"}
        "503": {$ref: "#/components/responses/Later"}
  /v1/clusters/{id}/nodes:
    parameters:
      - $ref: "#/components/parameters/id"
    get:
      operationId: listNodes
      summary: Each node's latest status, for the admin and servers
      responses:
        "200":
          description: The statuses, by node id.
          content:
            application/json:
              schema:
                type: object
                required: [nodes]
                properties:
                  nodes:
                    type: array
                    items:
                      type: object
                      required: [status, ageMs]
                      properties:
                        status: {$ref: "#/components/schemas/Statement"}
                        ageMs: {$ref: "#/components/schemas/Count"}
        "401": {$ref: "#/components/responses/Refused"}
        "403": {$ref: "#/components/responses/Refused"}
        "429": {$ref: "#/components/responses/Later"}
        "431": {$ref: "#/components/responses/Refused"}
        "503": {$ref: "#/components/responses/Later"}
    post:
      operationId: report
      summary: A node's status, of the caller's own role
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Statement"}
      responses:
        "200":
          description: Kept, and durable.
          content:
            application/json:
              schema: {type: object}
        "400": {$ref: "#/components/responses/Refused"}
        "401": {$ref: "#/components/responses/Refused"}
        "403": {$ref: "#/components/responses/Refused"}
        "408": {$ref: "#/components/responses/Refused"}
        "413": {$ref: "#/components/responses/Refused"}
        "429": {$ref: "#/components/responses/Later"}
        "431": {$ref: "#/components/responses/Refused"}
        "503": {$ref: "#/components/responses/Later"}
  /v1/clusters/{id}/backups:
    parameters:
      - $ref: "#/components/parameters/id"
    get:
      operationId: listBackups
      summary: The names of the backups at this replica, for the admin and servers
      responses:
        "200":
          description: The names, in no order.
          content:
            application/json:
              schema:
                type: object
                required: [names]
                properties:
                  names: {type: array, items: {type: string}}
        "400": {$ref: "#/components/responses/Refused"}
        "401": {$ref: "#/components/responses/Refused"}
        "403": {$ref: "#/components/responses/Refused"}
        "404": {$ref: "#/components/responses/Refused"}
        "413": {$ref: "#/components/responses/Refused"}
        "429": {$ref: "#/components/responses/Later"}
        "431": {$ref: "#/components/responses/Refused"}
        "503": {$ref: "#/components/responses/Later"}
  /v1/clusters/{id}/backups/{name}:
    parameters:
      - $ref: "#/components/parameters/id"
      - {name: name, in: path, required: true, schema: {type: string, pattern: "^[0-9A-Za-z][0-9A-Za-z.-]{0,112}[.]backup$"}}
    get:
      operationId: getBackup
      summary: One backup, for the admin and servers
      responses:
        "200":
          description: Its bytes, which the seed can neither read nor check.
          content:
            application/octet-stream: {}
        "400": {$ref: "#/components/responses/Refused"}
        "401": {$ref: "#/components/responses/Refused"}
        "403": {$ref: "#/components/responses/Refused"}
        "404": {$ref: "#/components/responses/Refused"}
        "413": {$ref: "#/components/responses/Refused"}
        "429": {$ref: "#/components/responses/Later"}
        "431": {$ref: "#/components/responses/Refused"}
        "503": {$ref: "#/components/responses/Later"}
    put:
      operationId: putBackup
      summary: Keeps a backup, if it fits the quota and the disk; it needs a Content-Length
      requestBody:
        required: true
        content:
          application/octet-stream:
            schema: {type: string, format: binary}
      responses:
        "200":
          description: Kept, and durable.
          content:
            application/json:
              schema: {type: object}
        "400": {$ref: "#/components/responses/Refused"}
        "401": {$ref: "#/components/responses/Refused"}
        "403": {$ref: "#/components/responses/Refused"}
        "404": {$ref: "#/components/responses/Refused"}
        "413": {$ref: "#/components/responses/Refused"}
        "429": {$ref: "#/components/responses/Later"}
        "431": {$ref: "#/components/responses/Refused"}
        "503": {$ref: "#/components/responses/Later"}
    delete:
      operationId: deleteBackup
      summary: Deletes a backup, if it is there
      responses:
        "200":
          description: It is gone.
          content:
            application/json:
              schema: {type: object}
        "400": {$ref: "#/components/responses/Refused"}
        "401": {$ref: "#/components/responses/Refused"}
        "403": {$ref: "#/components/responses/Refused"}
        "404": {$ref: "#/components/responses/Refused"}
        "413": {$ref: "#/components/responses/Refused"}
        "429": {$ref: "#/components/responses/Later"}
        "431": {$ref: "#/components/responses/Refused"}
        "503": {$ref: "#/components/responses/Later"}
  /v1/clusters/{id}/requests:
    parameters:
      - $ref: "#/components/parameters/id"
    post:
      operationId: request
      summary: The admin's request to one node, kept for a minute
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Question"}
      responses:
        "200":
          description: Kept.
          content:
            application/json:
              schema: {type: object}
        "400": {$ref: "#/components/responses/Refused"}
        "401": {$ref: "#/components/responses/Refused"}
        "403": {$ref: "#/components/responses/Refused"}
        "404": {$ref: "#/components/responses/Refused"}
        "408": {$ref: "#/components/responses/Refused"}
        "413": {$ref: "#/components/responses/Refused"}
        "429": {$ref: "#/components/responses/Later"}
        "431": {$ref: "#/components/responses/Refused"}
        "503": {$ref: "#/components/responses/Later"}
  /v1/clusters/{id}/requests/{question}:
    parameters:
      - $ref: "#/components/parameters/id"
      - $ref: "#/components/parameters/question"
    get:
      operationId: awaitAnswer
      summary: The node's answer, for the admin
      parameters:
        - {name: wait, in: query, description: As for the view., schema: {type: integer, minimum: 0, maximum: 55, default: 55}}
      responses:
        "200":
          description: The answer, or none yet.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Awaited"}
        "400": {$ref: "#/components/responses/Refused"}
        "401": {$ref: "#/components/responses/Refused"}
        "403": {$ref: "#/components/responses/Refused"}
        "404": {$ref: "#/components/responses/Refused"}
        "429": {$ref: "#/components/responses/Later"}
        "431": {$ref: "#/components/responses/Refused"}
        "503": {$ref: "#/components/responses/Later"}
    post:
      operationId: answer
      summary: The answer of the node that was asked
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Reply"}
      responses:
        "200":
          description: Kept, unless there was one.
          content:
            application/json:
              schema: {type: object}
        "400": {$ref: "#/components/responses/Refused"}
        "401": {$ref: "#/components/responses/Refused"}
        "403": {$ref: "#/components/responses/Refused"}
        "404": {$ref: "#/components/responses/Refused"}
        "408": {$ref: "#/components/responses/Refused"}
        "413": {$ref: "#/components/responses/Refused"}
        "429": {$ref: "#/components/responses/Later"}
        "431": {$ref: "#/components/responses/Refused"}
        "503": {$ref: "#/components/responses/Later"}
  /v1/clusters/{id}/admissions:
    parameters:
      - $ref: "#/components/parameters/id"
    get:
      operationId: listAdmissions
      summary: The machines that wait, and those that the admin has admitted within a day; for the admin and servers
      responses:
        "200":
          description: The oldest first.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Exchanges"}
        "400": {$ref: "#/components/responses/Refused"}
        "401": {$ref: "#/components/responses/Refused"}
        "403": {$ref: "#/components/responses/Refused"}
        "404": {$ref: "#/components/responses/Refused"}
        "429": {$ref: "#/components/responses/Later"}
        "431": {$ref: "#/components/responses/Refused"}
        "503": {$ref: "#/components/responses/Later"}
    post:
      operationId: askForAdmission
      summary: A machine's request to be admitted, in place of its earlier one, kept for ten minutes
      security: []
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Question"}
      responses:
        "200":
          description: Kept.
          content:
            application/json:
              schema: {type: object}
        "400": {$ref: "#/components/responses/Refused"}
        "401": {$ref: "#/components/responses/Refused"}
        "403": {$ref: "#/components/responses/Refused"}
        "404": {$ref: "#/components/responses/Refused"}
        "408": {$ref: "#/components/responses/Refused"}
        "413": {$ref: "#/components/responses/Refused"}
        "429": {$ref: "#/components/responses/Later"}
        "431": {$ref: "#/components/responses/Refused"}
        "503": {$ref: "#/components/responses/Later"}
  /v1/clusters/{id}/admissions/{question}:
    parameters:
      - $ref: "#/components/parameters/id"
      - $ref: "#/components/parameters/question"
    get:
      operationId: awaitDecision
      summary: The decision, for the machine that asked
      security: []
      parameters:
        - {name: wait, in: query, description: As for the view., schema: {type: integer, minimum: 0, maximum: 55, default: 55}}
      responses:
        "200":
          description: The decision, or none yet.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Awaited"}
        "400": {$ref: "#/components/responses/Refused"}
        "401": {$ref: "#/components/responses/Refused"}
        "403": {$ref: "#/components/responses/Refused"}
        "404": {$ref: "#/components/responses/Refused"}
        "429": {$ref: "#/components/responses/Later"}
        "431": {$ref: "#/components/responses/Refused"}
        "503": {$ref: "#/components/responses/Later"}
    post:
      operationId: decide
      summary: The decision of the admin or a server
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Reply"}
      responses:
        "200":
          description: Kept, unless there was one.
          content:
            application/json:
              schema: {type: object}
        "400": {$ref: "#/components/responses/Refused"}
        "401": {$ref: "#/components/responses/Refused"}
        "403": {$ref: "#/components/responses/Refused"}
        "404": {$ref: "#/components/responses/Refused"}
        "408": {$ref: "#/components/responses/Refused"}
        "413": {$ref: "#/components/responses/Refused"}
        "429": {$ref: "#/components/responses/Later"}
        "431": {$ref: "#/components/responses/Refused"}
        "503": {$ref: "#/components/responses/Later"}
components:
  securitySchemes:
    bearer:
      type: http
      scheme: bearer
      description: Derived from the admin's, the servers' or the agents' key.
  parameters:
    id:
      name: id
      in: path
      required: true
      description: The id of the cluster's root key.
      schema: {type: string, pattern: "^[0-9a-f]{16}$"}
    question:
      name: question
      in: path
      required: true
      description: The first 32 digits of the SHA-256 of the question's node, a space and its text.
      schema: {type: string, pattern: "^[0-9a-f]{32}$"}
  responses:
    Fine:
      description: It is.
      content:
        application/json:
          schema:
            type: object
            required: [status]
            properties:
              status: {const: ok}
    Refused:
      description: Refused, for the reason in `kind`.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Refusal"}
    Later:
      description: Not now. A write may or may not have taken effect.
      headers:
        Retry-After:
          required: true
          description: Seconds.
          schema: {type: integer, minimum: 0}
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Refusal"}
  schemas:
    Count: {type: integer, minimum: 0, maximum: 18446744073709551615}
    Refusal:
      type: object
      required: [kind, message, storeId]
      properties:
        kind:
          description: Stable. A client must bear kinds that are added later.
          enum: [malformed, unauthorized, forbidden, not-found, too-large, too-many, unavailable,
                 other-store, not-open, claim-lost, outdated, other-cluster, slot-taken]
        message: {type: string}
        storeId:
          type: [string, "null"]
          description: Present when the rules of founding, run on that store, refused.
    Record:
      type: object
      description: Sealed for one role, and signed by the operator or a server.
      required: [name, edition, keyId, sealed, signature]
      properties:
        name: {type: string, examples: [agent/ticket]}
        edition:
          type: object
          required: [era, revision]
          properties:
            era: {$ref: "#/components/schemas/Count"}
            revision: {$ref: "#/components/schemas/Count"}
        keyId: {type: string, description: The bearer hash of the key that opens it.}
        requires: {type: array, items: {type: string}}
        sealed: {type: string, description: Base64.}
        signature: {type: string, description: Hex.}
    Contents:
      type: object
      description: Records of one edition, which replace all that the seed holds.
      required: [records, agentBearerHash]
      properties:
        records: {type: array, minItems: 1, maxItems: 32, items: {$ref: "#/components/schemas/Record"}}
        agentBearerHash: {type: string, description: Must be the `keyId` of a record for agents.}
    Statement:
      type: object
      description: Sealed with a role's key, and signed with the node's own.
      required: [publicKey, role, sealed, signature]
      properties:
        publicKey: {type: string}
        role: {enum: [server, agent]}
        sealed: {type: string}
        signature: {type: string}
    Signed:
      type: object
      description: Text with the signature of a node's key, of the servers' key, or of both.
      required: [text]
      properties:
        text: {type: string}
        nodeKey: {type: [string, "null"]}
        byNode: {type: [string, "null"]}
        byServer: {type: [string, "null"]}
    Question:
      type: object
      required: [node, signed]
      properties:
        node: {type: string, description: "The id of the node that is asked, or of the machine that asks."}
        signed: {$ref: "#/components/schemas/Signed"}
    Reply:
      type: object
      required: [signed]
      properties:
        signed: {$ref: "#/components/schemas/Signed"}
        admits: {type: boolean, default: false}
    Awaited:
      type: object
      required: [answer]
      properties:
        answer:
          oneOf: [{$ref: "#/components/schemas/Signed"}, {type: "null"}]
    Exchanges:
      type: object
      required: [exchanges]
      properties:
        exchanges:
          type: array
          items:
            type: object
            required: [question, answer, address]
            properties:
              question: {$ref: "#/components/schemas/Question"}
              answer:
                oneOf: [{$ref: "#/components/schemas/Signed"}, {type: "null"}]
              address: {type: string}
    View:
      type: object
      required: [tag, storeId, state, era, founder, records, slot]
      properties:
        tag: {type: string, description: "Changes whenever anything else here does, but for the inbox."}
        inbox:
          type: object
          description: Absent if nothing waits for `node`. A server's tag also changes with the list of admissions.
          required: [tag, requests]
          properties:
            tag: {type: string}
            requests: {type: array, items: {$ref: "#/components/schemas/Question"}}
        storeId: {type: string}
        state: {enum: [closed, open, founding, established]}
        era: {$ref: "#/components/schemas/Count"}
        founder: {type: [string, "null"]}
        records: {type: array, items: {$ref: "#/components/schemas/Record"}}
        slot:
          description: The server that is joining. Agents never see it.
          oneOf: [{$ref: "#/components/schemas/Statement"}, {type: "null"}]
    Accepted:
      type: object
      required: [storeId, claimId, leaseMs]
      properties:
        storeId: {type: string}
        claimId: {type: [string, "null"]}
        leaseMs: {type: [integer, "null"], description: How long the claim or slot lasts from now.}
    Request:
      oneOf:
        - type: object
          description: Allows founding on this one store.
          required: [action, storeId, contents]
          properties:
            action: {const: open}
            storeId: {type: string}
            contents: {$ref: "#/components/schemas/Contents"}
            replace: {type: boolean, default: false}
        - type: object
          description: A server's order to restore. It opens the next era, if the cluster is established at `after`.
          required: [action, storeId, after, contents]
          properties:
            action: {const: restore}
            storeId: {type: string}
            after:
              type: object
              required: [era, revision]
              properties:
                era: {$ref: "#/components/schemas/Count"}
                revision: {$ref: "#/components/schemas/Count"}
            contents: {$ref: "#/components/schemas/Contents"}
        - type: object
          description: A repeat with the same `attempt` gets the same claim, while that lasts.
          required: [action, node, attempt, era]
          properties:
            action: {const: claim}
            node: {type: string}
            attempt: {type: string}
            era: {$ref: "#/components/schemas/Count"}
        - type: object
          description: A pinned claim passes on by neither expiry nor release.
          required: [action, claimId]
          properties:
            action: {const: renew}
            claimId: {type: string}
            pin: {type: boolean, default: false}
        - type: object
          required: [action, claimId]
          properties:
            action: {const: release}
            claimId: {type: string}
        - type: object
          required: [action, claimId, era, cluster, contents]
          properties:
            action: {const: publish}
            claimId: {type: string}
            era: {$ref: "#/components/schemas/Count"}
            cluster: {type: string}
            contents: {$ref: "#/components/schemas/Contents"}
        - type: object
          description: A confirmed server's records, which fill an empty seed or follow older ones.
          required: [action, cluster, contents]
          properties:
            action: {const: refill}
            cluster: {type: string}
            contents: {$ref: "#/components/schemas/Contents"}
        - type: object
          description: >-
            The admin's word that a cluster was established in this era. Ends founding in it and all before it,
            until a replacing open.
          required: [action, era]
          properties:
            action: {const: close}
            era: {$ref: "#/components/schemas/Count"}
        - type: object
          description: Takes or renews the slot through which servers join one at a time.
          required: [action, holder]
          properties:
            action: {const: takeSlot}
            holder: {$ref: "#/components/schemas/Statement"}
        - type: object
          required: [action, node]
          properties:
            action: {const: freeSlot}
            node: {type: string}
