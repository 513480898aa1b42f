openapi: 3.0.3
info: {title: The Library REST API v2, version: "2"}
servers:
  - url: https://{branch}.library.example/v2
    variables: {branch: {default: central}}
security: [{member: []}]
paths:
  /books:
    get:
      operationId: listBooks
      tags: [Books]
      summary: List books
      description: Newest first. See [the guide](/guide).<br/>Loans are left out. So are maps.
      parameters:
        - {name: genre, in: query, explode: "false", required: "true", schema: {type: array, items: {type: string}}}
        - {name: "page[size]", in: query, schema: {type: integer, default: "20", minimum: "1", maximum: "50"}}
        - {name: X-Language, in: header, schema: {type: string, enum: [en, no, "1e3"]}}
        - {name: Accept, in: header, schema: {type: string}}
    post:
      operationId: add-book
      tags: [Books]
      summary: Add a book
      requestBody: {$ref: "#/components/requestBodies/Book"}
  /books/{id}:
    parameters: [{$ref: "#/components/parameters/Id"}]
    put:
      operationId: replaceBook
      tags: [Books]
      summary: Replace a {book}
      requestBody: {$ref: "#/components/requestBodies/Book"}
    delete:
      tags: [Books]
      deprecated: true
      parameters: [{name: staff_key, in: query, schema: {type: string}}]
  /books/{id}/cover:
    parameters: [{$ref: "#/components/parameters/Id"}]
    get:
      responses: {200: {description: The cover, content: {image/png: {}}}}
  /shelves:
    post:
      operationId: addShelf
      security: []
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/Shelf"}}}
  /members/login:
    get:
      operationId: memberLogin
      security: [{staff: []}]
      parameters: [{name: pin, in: query, schema: {type: string, format: password}}]
components:
  securitySchemes:
    member: {type: oauth2, flows: {}}
    staff: {type: apiKey, in: query, name: staff_key}
  parameters:
    Id: {name: id, in: path, required: true, schema: {type: integer}}
  requestBodies:
    Book:
      required: true
      content:
        application/xml: {schema: {$ref: "#/components/schemas/Book"}}
        application/json: {schema: {$ref: "#/components/schemas/Book"}}
  schemas:
    Record:
      type: object
      properties: {created: {type: string, readOnly: true}, id: {type: integer}}
    State: {type: string, enum: [in, out], default: in, nullable: true}
    Book:
      allOf:
        - $ref: "#/components/schemas/Record"
        - required: [created, title]
          properties:
            title: {type: string, example: Emma, xml: {name: t}}
            state: {$ref: "#/components/schemas/State"}
            price: {type: number, minimum: 0, exclusiveMinimum: true}
    Shelf:
      type: object
      required: [label]
      properties:
        label: {type: string}
        parent: {nullable: true, allOf: [{$ref: "#/components/schemas/Shelf"}]}
        below: {type: array, items: {$ref: "#/components/schemas/Shelf"}}
